# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""ucx_ze_bench: what it reports, and that it fails when it should."""

import json
import re
import sys
from itertools import product

import pytest
from helpers import DRIVER, HAS_OTHER_GPUS, ROOT, SOFTWARE_DRIVER, WITH_COMPILER, run

QUICK = ["--sizes", "4k,1001", "--blocks", "64", "--large", "2m", "--seconds", "0"]

on_one_driver = pytest.mark.skipif(
    DRIVER == "intel", reason="it would repeat the host driver's run"
)


# For work on the compute ring
COMPUTING = WITH_COMPILER if DRIVER == "intel" else []


def bench(*options, **arguments):
    return run("ucx_ze_bench", *QUICK, *options, **arguments)


@pytest.mark.parametrize("order", [[], ["--interleave"]], ids=["in_a_row", "in_turns"])
def test_json_has_every_row_verified_on_its_transport(order):
    # On a busy machine, copy engines would take over a launch after 1 ms.
    env = {"UCX_ZE_IPC_GATHER_WAIT": "10s"}

    report = json.loads(bench("--json", *order, env=env).stdout)

    transports = {"ze_ipc": "ze_ipc", "no_gather": "ze_ipc", "bare": "driver"}
    transports["staging"] = "host"
    if report["gpus"][0]["ordinal"] != report["gpus"][1]["ordinal"]:
        transports["relayed"] = "ze_ipc"
    if DRIVER == "cuda":
        transports["cuda_ipc"] = "cuda_ipc"
    assert (report["driver"], report["simulated"]) == (DRIVER, DRIVER != "system")
    assert len(report["results"]) == len(transports) * 2 * 4
    for result in report["results"]:
        assert result["verified"]
        assert result["transport"] == transports[result["path"]]
        times = [result[f"{name}_us"] for name in ["min", "q1", "median", "q3", "max"]]
        assert times == sorted(times)
        assert result["repeats"] == (10 if order else 5)
        assert (
            result["blocks"] * result["block_size"]
            == ([64 * 4096, 64 * 1001, 2 << 20, 8][result["row"]])
        )
        is_small = (
            result["path"] in ("ze_ipc", "relayed") and result["work"] == "scattered"
        )
        assert result["relayed"] == (result["path"] == "relayed")
        assert result["gather"] == (is_small and DRIVER != "intel")


def rows(*options, fields):
    report = json.loads(bench("--json", "--ops", "get", *options).stdout)
    assert all(result["verified"] for result in report["results"])
    return [
        tuple(result[field] for field in fields.split()) for result in report["results"]
    ]


def test_lists_of_blocks_peers_and_large_sizes_each_give_rows():
    options = ["--sizes", "4k", "--blocks", "9,30", "--peers", "1,3"]
    options += ["--large", "2m,3m", "--paths", "ze_ipc"]

    found = rows(*options, fields="transport block_size blocks peers")

    assert sorted(found) == [
        ("ze_ipc", 8, 1, 1),
        ("ze_ipc", 4096, 9, 1),
        ("ze_ipc", 4096, 9, 3),
        ("ze_ipc", 4096, 30, 1),
        ("ze_ipc", 4096, 30, 3),
        ("ze_ipc", 2 << 20, 1, 1),
        ("ze_ipc", 3 << 20, 1, 1),
    ]


def test_host_rows_repeat_the_large_ones_and_are_relayed():
    options = ["--host", "--sizes", "4k", "--paths", "ze_ipc,bare,staging"]

    found = rows(*options, fields="remote path work transport relayed")

    assert [row[1:] for row in found if row[0] == "host"] == [
        ("ze_ipc", "large", "ze_ipc", True),
        ("bare", "large", "driver", False),
        ("staging", "large", "host", False),
    ]


@on_one_driver
@pytest.mark.parametrize("order", [[], ["--interleave"]], ids=["in_a_row", "in_turns"])
def test_scatter_lists_are_timed_where_ucp_has_them_and_explained_elsewhere(order):
    # Each peer's list is longer than the 1,024 blocks that ze_ipc takes at once.
    options = ["--sgl", "--sizes", "16", "--blocks", "2050", "--peers", "2"]

    result = bench(*options, "--paths", "ze_ipc,bare", "--json", *order)

    report = json.loads(result.stdout)
    assert all(row["verified"] for row in report["results"])
    assert [
        (row["path"], row["op"], row["row"], row["blocks"], row["transport"])
        for row in report["results"]
        if row["sgl"]
    ] == [("ze_ipc", "put", 1, 2050, "ze_ipc"), ("bare", "put", 1, 1, "driver")]
    assert [(row["path"], row["op"], row["row"]) for row in report["unsupported"]] == [
        ("ze_ipc", "get", 1),
        ("bare", "get", 1),
    ]


@on_one_driver
def test_a_scatter_list_reaches_the_plugin_as_one():
    options = ["--sgl", "--sizes", "1001", "--blocks", "3", "--paths", "ze_ipc"]
    env = {"UCX_PROTO_INFO": "* sgl*"}

    result = bench(*options, env=env)

    assert re.search(r"\| sgl +\| ze_ipc", result.stdout + result.stderr)


@on_one_driver
def test_the_table_says_why_a_scatter_list_has_no_figure():
    options = ["--sgl", "--sizes", "4k", "--blocks", "2", "--paths", "staging"]

    table = bench(*options, "--large", "1k").stdout

    assert re.findall(r"(?m)^(get|put) .* (n/a \(\d\)) +as a scatter list$", table) == [
        ("get", "n/a (1)"),
        ("put", "n/a (2)"),
    ]
    assert re.search(r"(?m)^n/a \(1\) .* no scatter-list get$", table)
    assert re.search(r"(?m)^n/a \(2\) .* cannot stage a scatter list$", table)


def test_strides_give_rows_that_fit_the_memory_allowed():
    options = ["--sizes", "1k", "--strides", "2,8:3", "--max-bytes", "64k", "--sgl"]

    report = json.loads(bench(*options, "--paths", "ze_ipc", "--json").stdout)

    assert {(row["transport"], row["verified"]) for row in report["results"]} == {
        ("ze_ipc", True)
    }
    assert [
        (row["op"], row["strides"], row["blocks"], row["sgl"])
        for row in report["results"]
        if row["work"] == "strided"
    ] == [
        ("get", [1, 2], 64, False),
        ("get", [8, 3], 16, False),
        ("put", [1, 2], 64, False),
        ("put", [1, 2], 64, True),
        ("put", [8, 3], 16, False),
        ("put", [8, 3], 16, True),
    ]


@on_one_driver
def test_wrong_bytes_show_in_strided_rows_and_scatter_lists():
    env = {**SOFTWARE_DRIVER, "ZE_SIM_IGNORED_COPY_SIZE": "1001"}
    options = ["--sizes", "1001", "--blocks", "2", "--strides", "2", "--sgl"]

    result = bench(*options, "--paths", "no_gather", "--ops", "put", env=env, status=1)

    assert re.findall(r"WRONG *(.*)", result.stdout) == [
        "",
        "as a scatter list",
        "strides 1:2",
        "strides 1:2 as a scatter list",
    ]


def test_the_relayed_path_needs_two_cards():
    result = bench("--paths", "relayed", "--gpus", "0,0", status=1)

    assert "needs --gpus on two cards" in result.stderr


def test_kv_caches_lie_in_many_regions():
    options = ["--kv", "--max-bytes", "8m", "--paths", "ze_ipc"]

    found = rows(*options, fields="work transport block_size regions")

    assert [row[1:] for row in found if row[0] == "kv"] == [
        ("ze_ipc", 32768, 64),
        ("ze_ipc", 4096, 160),
    ]


def test_servers_post_their_own_shapes():
    options = ["--servers", "--max-bytes", "40m", "--sizes", "4k", "--paths", "ze_ipc"]

    found = rows(*options, fields="work transport blocks block_size regions")

    assert [row[1:] for row in found if row[0] == "server"] == [
        ("ze_ipc", 640, 64 << 10, 1),
        ("ze_ipc", 488, 72 << 10, 1),
        ("ze_ipc", (40 << 20) // 512, 512, 160),
    ]


def test_each_kind_of_host_memory_is_measured_beside_a_bare_copy():
    remotes = ["host", "ze-host", "own-host", "own-ze-host"]
    options = ["--remote", ",".join(remotes), "--sizes", "4k", "--peers", "2"]

    report = json.loads(bench(*options, "--paths", "ze_ipc,bare", "--json").stdout)

    assert [
        (row["path"], row["op"], row["remote"], row["blocks"] * row["block_size"])
        for row in report["results"]
    ] == list(
        product(["ze_ipc", "bare"], ["get", "put"], remotes, [256 << 10, 2 << 20])
    )
    for row in report["results"]:
        assert row["verified"]
        if row["path"] == "bare":
            assert (row["transport"], row["blocks"]) == ("driver", 1)
        elif row["remote"].startswith("own"):
            assert row["transport"] in ("ze_ipc", "ze_copy")
            assert (row["relayed"], row["peers"]) == (False, 1)
        else:
            assert row["transport"] == "ze_ipc"
            assert row["relayed"] or row["remote"] == "ze-host"


@on_one_driver
def test_wrong_bytes_show_in_own_memory():
    env = {**SOFTWARE_DRIVER, "ZE_SIM_IGNORED_COPY_SIZE": "1001"}
    options = ["--remote", "own-ze-host", "--blocks", "1", "--paths", "no_gather"]

    result = bench(*options, env=env, status=1)

    assert re.findall(r"WRONG *(.*)", result.stdout) == ["in own ze-host memory"] * 2


def test_beside_the_busy_model_each_row_has_its_steps_and_the_models_speed():
    options = ["--busy", "--sizes", "4k", "--ops", "put", "--paths", "ze_ipc,bare"]

    result = run(*COMPUTING, "ucx_ze_bench", *QUICK, *options, "--json")

    results = json.loads(result.stdout)["results"]
    assert [row["transport"] for row in results] == ["ze_ipc"] * 3 + ["driver"] * 3
    for row in results:
        assert row["verified"]
        assert row["steps"] == pytest.approx(row["median_us"] / 20000, rel=1e-5)
        assert 0 < row["busy_rate"] <= 1


@pytest.mark.skipif(DRIVER != "intel", reason="only that driver lacks a compiler")
def test_without_a_compiler_the_model_is_left_out_with_the_reason():
    refusal = bench("--busy", status=1).stderr
    table = run(*COSTS, "--ops", "get").stdout

    assert "is Intel's graphics compiler installed?" in refusal
    assert re.search(r"n/a \(5\) +n/a \(5\) .*beside a busy ring", table)


@on_one_driver
def test_the_table_tells_of_the_busy_model_under_each_row():
    options = ["--busy", "--sizes", "4k", "--ops", "get", "--paths", "ze_ipc"]

    table = bench(*options).stdout

    assert len(re.findall(r"(?m)^ +in steps of the model +[\d.]+ $", table)) == 3
    assert len(re.findall(r"(?m)^ +% of its speed kept +[\d.]+ $", table)) == 3


COSTS = ["ucx_ze_bench", "--costs", "--max-bytes", "1m", "--large", "1m"]
COSTS += ["--seconds", "0"]


def test_costs_cover_the_link_a_blit_a_launch_a_busy_ring_and_the_bar():
    env = {"UCX_ZE_IPC_GATHER_WAIT": "10s"}

    report = json.loads(run(*COMPUTING, *COSTS, "--json", env=env).stdout)

    assert all(row["verified"] for row in report["results"])
    for op in "get", "put":
        results = [row for row in report["results"] if row["op"] == op]
        assert {
            ("large", "ze_ipc", "ze_ipc", False),
            ("large", "bare", "driver", False),
            ("blit", "no_gather", "ze_ipc", False),
            ("launch", "ze_ipc", "ze_ipc", True),
        } <= {(r["work"], r["path"], r["transport"], r["gather"]) for r in results}
        assert [r["path"] for r in results if "steps" in r] == ["ze_ipc", "no_gather"]
        if DRIVER in ("host", "intel") and not HAS_OTHER_GPUS:
            assert [r["transport"] for r in results if r["work"] == "bar"] == [
                "cpu"
            ] * 5


@on_one_driver
def test_costs_say_where_the_cpu_cannot_reach_the_gpu():
    env = {**SOFTWARE_DRIVER, "ZE_SIM_FAULT": "integrated"}

    table = run(*COSTS, "--ops", "put", env=env).stdout

    assert len(re.findall(r"n/a \(4\) +each read by the CPU", table)) == 5
    assert re.search(r"(?m)^n/a \(4\) +the CPU cannot map", table)


@on_one_driver
def test_costs_are_taken_between_two_cards_and_not_two_tiles():
    env = {**SOFTWARE_DRIVER, "ZE_SIM_MACHINE": "pvc", "ZE_SIM_GPUS": "2"}

    table = run(*COSTS, "--ops", "get", env=env).stdout

    assert "Target on GPU 2" in table
    assert "They are on two cards." in table


def test_the_immediate_path_copies_block_by_block():
    found = rows("--paths", "immediate", fields="transport block_size blocks")

    assert found[:2] == [("driver", 4096, 64), ("driver", 1001, 64)]


def test_the_table_names_transport_and_hardware():
    table = bench("--paths", "ze_ipc,staging", "--ops", "get", env=SOFTWARE_DRIVER)

    lines = [line.split() for line in table.stdout.splitlines()]
    assert ["transport", "used", "ze_ipc", "host"] in lines
    assert [line[1:5] for line in lines if line[:1] == ["get"]] == [
        ["64", "x", "4", "KiB"],
        ["64", "x", "1001", "B"],
        ["1", "x", "2", "MiB"],
        ["1", "x", "8", "B"],
    ]
    assert "Software GPU in host memory" in table.stdout
    assert "not the figures of an Intel GPU" in table.stdout


@pytest.mark.parametrize(("relay", "shown"), [("0", "host"), ("1g", "mixed")])
def test_a_fallback_is_shown_and_fails_the_run(relay, shown):
    env = {**SOFTWARE_DRIVER, "ZE_SIM_FAULT": "import"}
    env["UCX_ZE_IPC_RELAY_MAX_SIZE"] = relay

    result = bench("--paths", "ze_ipc", "--json", env=env, status=1)

    assert {row["transport"] for row in json.loads(result.stdout)["results"]} == {shown}
    assert "ze_ipc fell back to another transport" in result.stderr


def test_a_path_that_dies_in_its_turn_holds_up_no_other():
    env = {**SOFTWARE_DRIVER, "UCX_ZE_IPC_BATCH_SIZE": "0"}
    options = ["--paths", "ze_ipc,bare,staging", "--peers", "2", "--interleave"]

    result = bench(*options, "--json", env=env, status=1)

    rows = json.loads(result.stdout)["results"]
    assert {(row["path"], row["verified"]) for row in rows} == {
        ("bare", True),
        ("staging", True),
    }
    assert "ze_ipc did not finish" in result.stderr


def test_wrong_bytes_fail_the_run_and_get_no_figure():
    env = {**SOFTWARE_DRIVER, "ZE_SIM_IGNORED_COPY_SIZE": "1001"}

    result = bench("--paths", "no_gather", "--blocks", "2", env=env, status=1)

    assert result.stdout.count("WRONG") == 2
    assert "no_gather delivered wrong bytes" in result.stderr


@pytest.mark.parametrize(
    "options",
    [
        ["--sizes", "0"],
        ["--sizes", "4k,"],
        ["--blocks", "-1"],
        ["--large", "99999g"],
        ["--peers", "0"],
        ["--strides", "0"],
        ["--strides", "2:"],
        ["--strides", "1:2:3"],
        ["--strides", "1025"],
        ["--paths", "fast"],
        ["--gpus", "0,1,2"],
        ["--seconds", "nan"],
        ["--interleave", "--busy"],
        ["--remote", "disk"],
        ["--paths", "cpu"],
        ["--costs"],
        ["--sizes", "1," * 20 + "1", "--blocks", "1," * 20 + "1"],
        ["--unknown"],
        ["word"],
    ],
)
def test_a_bad_option_is_refused(options):
    result = bench(*options, status=2)

    assert result.stdout == ""
    assert "--help" in result.stderr


@pytest.mark.parametrize(
    ("options", "env", "message"),
    [
        (["--gpus", "0,7"], {}, "there is no GPU 7"),
        ([], {"ZE_SIM_GPUS": "0"}, "finds no GPU"),
        (["--paths", "ze_ipc"], {"ZE_SIM_MEMORY_MIB": "1"}, "lower --max-bytes"),
    ],
)
def test_a_machine_that_falls_short_is_explained(options, env, message):
    assert message in bench(*options, env={**SOFTWARE_DRIVER, **env}, status=1).stderr


def test_the_manuals_plot_is_drawn_from_the_manuals_run():
    folder = ROOT / "docs/performance"
    script = f"{sys.executable} plot.py <h200.json"

    plot = run("sh", "-c", script, cwd=folder).stdout

    assert plot == (folder / "bandwidth.svg").read_text()
    assert plot.count("<polyline") == 6
    assert "not the figures of an Intel GPU" in plot
