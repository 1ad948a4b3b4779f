# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""The manifest's two pods, on one node and on two, as docs/serving.md has them."""

import json
import re

import manual
import pytest
from helpers import DRIVER, HAS_OTHER_GPUS, UNCOMPRESSED, run
from pods import MOVED, eventually

FOLDER = "UCX_ZE_IPC_SOCKET_DIR"
BLOCKS = 80

pytestmark = pytest.mark.skipif(
    DRIVER not in ("host", "intel") or HAS_OTHER_GPUS,
    reason="they expect two simulated Arc B cards, which any user may open",
)
once = pytest.mark.skipif(DRIVER == "intel", reason="the host driver's run covers it")


def warnings_of(pod):
    return re.findall(r"WARN +(ze.*)", pod.log.read_text())


def copies_of_a_block(pods, operation):
    """Headers leave a few bytes for one more segment, which the CPU may copy."""
    return {count / BLOCKS for count in pods.transfer(operation)}


def causes_in(report):
    return [fallback["cause"] for fallback in report["fallbacks"]]


def test_the_manifests_pods_go_direct_and_forget_a_dead_peer(pods):
    pods.run_init_containers()
    assert [pair["result"] for pair in pods.check()] == ["direct"] * 2

    pods.start_agents()
    pods.transfer("READ")
    pods.transfer("WRITE")
    prefill, decode = pods.prefill.status(), pods.decode.status()

    assert decode["bytes"] == {"direct": 2 * MOVED, "relayed": 0, "staged": 0}
    assert prefill["fallbacks"] == decode["fallbacks"] == []
    for own, other in (prefill, decode), (decode, prefill):
        named = [(peer["host"], peer["pid"]) for peer in own["peers"]]
        assert named == [(other["host"], other["pid"])]
    assert (prefill["host"], decode["host"]) == ("prefill", "decode")

    pods.prefill.delete()
    eventually(lambda: pods.decode.status()["peers"] == [])


@once
def test_a_dead_peer_whose_memory_was_staged_is_dropped(pods):
    def peers():
        pods.poll()
        return [peer["paths"] for peer in pods.decode.status()["peers"]]

    pods.unset(FOLDER)
    pods.start_agents()
    pods.transfer("READ")
    assert peers() == [["staged"]]

    pods.prefill.delete()
    eventually(lambda: peers() == [])


def test_one_warning_names_all_that_default_pods_lack(pods):
    pods.unset(FOLDER, *UNCOMPRESSED)
    pods.decode.user += 1
    pods.start_agents()
    pods.transfer("READ")

    (warning,) = warnings_of(pods.decode)
    assert re.search(r"cannot reach process \d+ on prefill", warning)
    for pod in pods.both:
        report = pod.status()
        assert report["staged_bytes"]["fault"] > 0.99 * MOVED
        assert report["staged_bytes"]["other_nodes"] == 0
    assert causes_in(pods.prefill.status()) == ["a peer cannot reach this process"]

    # Following it once is enough.
    assert FOLDER in warning
    pods.run_init_containers()
    for pod in pods.both:
        pod.env |= dict(re.findall(r"(\w+)=(\w+)", warning)) | {FOLDER: "/run/ucx-ze"}
    assert [pair["result"] for pair in pods.check()] == ["direct"] * 2


@once
def test_the_check_of_two_pods_fails_without_the_init_container(pods):
    for pair in pods.check():
        assert (pair["result"], pair["to"]) == ("fallback", None)
        assert {copy["path"] for copy in pair["copies"]} == {"staged"}
        assert FOLDER in pair["reason"]


@once
def test_the_side_that_is_read_from_names_the_peer_and_the_cause_of_a_relay(pods):
    pods.run_init_containers()
    pods.unset(*UNCOMPRESSED)
    pods.start_agents()
    pods.transfer("READ")

    (fallback,) = pods.prefill.status()["fallbacks"]
    assert pods.decode.status()["bytes"]["relayed"] == MOVED
    assert fallback["cause"] == "that memory is compressed"
    assert re.search(r"process \d+ on decode has our memory", fallback["message"])


def test_the_check_in_one_pod_says_what_would_keep_others_from_it(pods):
    def notes():
        report = pods.prefill.run("ucx_ze_info", "--check", "--json").stdout
        return json.loads(report)["check"]["notes"]

    (unwritable,) = notes()
    pods.run_init_containers()
    assert notes() == []
    pods.unset(FOLDER, *UNCOMPRESSED)
    text = pods.prefill.run("ucx_ze_info", "--check").stdout

    assert f"cannot write in {FOLDER}=/run/ucx-ze" in unwritable
    assert "Note: This GPU's memory is compressed" in text
    assert "Note: Other pods cannot reach this one" in text
    assert text.endswith("With other pods, NOT direct: see above.\n")


@once
def test_a_check_whose_ucx_cannot_reach_the_other_pod_does_not_blame_the_gpu(pods):
    pods.run_init_containers()
    pods.prefill.env["UCX_NET_DEVICES"] = "lo"

    for pair in pods.check():
        assert pair["result"] == "failed"
        assert "UCX_NET_DEVICES" in pair["remedy"]
        assert "dmesg" not in pair["remedy"]


@once
def test_a_check_without_its_other_half_says_so(pods):
    check = ["ucx_ze_info", "--check", "--timeout", 0.1]

    alone = pods.prefill.run(*check, "--listen", status=1).stderr
    early = pods.decode.run(*check, "--connect", pods.prefill.address, status=1).stderr
    pods.prefill.start_metrics()
    to_metrics = ["--connect", pods.prefill.address, "--port", 9400, "--timeout", 3]
    astray = pods.decode.run(*check, *to_metrics, status=1).stderr

    assert "no ucx_ze_info --check --connect came to port 13338" in alone
    assert "no ucx_ze_info --check --listen answers" in early
    assert re.search("no ucx_ze_info (of this release|--check --listen)", astray)


@once
@pytest.mark.parametrize(
    "options",
    [
        "--listen",
        "--check --listen --connect=host",
        "--check --listen --gpus=0,1",
        "--check --listen --port=65536",
        "--check --port=1",
    ],
)
def test_bad_options_for_two_pods_are_refused(options):
    assert run("ucx_ze_info", *options.split(), status=2).stdout == ""


@pytest.mark.parametrize(
    "follows",
    [(False, False), pytest.param((True, False), marks=once), (False, True)],
    ids=["neither", "target", "initiator"],
)
def test_between_nodes_the_recipe_helps_whoever_sends_with_it(pods, follows):
    recipe = manual.exports("Two nodes")
    assert recipe.items() <= pods.prefill.env.items()
    pods.unset(FOLDER, *recipe)
    pods.prefill.move_to_another_node()
    for pod, has_it in zip(pods.both, follows, strict=True):
        pod.env |= recipe if has_it else {}
    pods.start_agents()

    for operation, has_it in zip(["READ", "WRITE"], follows, strict=True):
        assert copies_of_a_block(pods, operation) <= ({1, 2} if has_it else {8, 9})

    for pod in pods.both:
        report = pod.status()
        (warning,) = warnings_of(pod)
        assert all(f"{name}={value}" in warning for name, value in recipe.items())
        assert [fallback["message"] for fallback in report["fallbacks"]] == [warning]
        assert report["bytes"] == {"direct": 0, "relayed": 0, "staged": 2 * MOVED}
        assert report["staged_bytes"]["other_nodes"] > 0.99 * 2 * MOVED
        assert report["staged_bytes"]["fault"] == 0


@once
def test_between_nodes_that_both_follow_the_recipe_nothing_is_said(pods):
    pods.prefill.move_to_another_node()
    pods.run_init_containers()
    pods.start_agents()

    for operation in ["READ", "WRITE"] * 4:
        assert copies_of_a_block(pods, operation) <= {1, 2}
    for pod in pods.both:
        assert warnings_of(pod) == pod.status()["fallbacks"] == []


@once
def test_a_pods_metrics_keep_its_name_as_text_and_skip_other_users(pods):
    pods.decode.set_up("""printf 'a"b\\\\\\001' >/proc/sys/kernel/hostname""")
    pods.run_init_containers()
    pods.start_agents()
    pods.transfer("READ")
    command = ["ucx_ze_info", "--pid", "all", "--prometheus"]

    page = pods.decode.run(*command).stdout
    pods.decode.user += 1

    assert r'host="a\"b\\?",path="direct"} ' + str(MOVED) in page
    assert "ucx_ze_processes 1\n" in page
    assert "ucx_ze_processes 0\n" in pods.decode.run(*command).stdout
    assert pods.prefill.status()["peers"][0]["host"] == 'a"b\\?'


@once
def test_a_peers_host_name_cannot_break_a_line_of_the_log(pods):
    pods.prefill.set_up(r"printf 'a\r\033[2Kb\377' >/proc/sys/kernel/hostname")
    pods.unset(FOLDER)
    pods.start_agents()
    pods.transfer("READ")

    assert b" on a??[2Kb? (socket" in pods.decode.log.read_bytes()
