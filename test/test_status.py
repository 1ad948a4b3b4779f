# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""ucx_ze_info --pid, on two processes that wait between their transfers."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import threading

import pytest
from helpers import (
    DRIVER,
    NO_KERNEL_ON_INTEL,
    OBJ,
    ROOT,
    RUNTIME,
    SOFTWARE_DRIVER,
    environment,
    run,
)
from pods import eventually

MIB = 1 << 20
MOVED = 16 * 4096  # by each transfer
NO_BYTES = {"direct": 0, "relayed": 0, "staged": 0}
NOT_STAGED = {"fault": 0, "other_nodes": 0, "short_messages": 0}
VERSION = (OBJ / "ze_version.h").read_text().split('"')[1]
TARGET_NAME = 'a "b"\\??'
NO_IPC = {"UCX_TLS": "tcp,ze_copy"}

once = pytest.mark.skipif(DRIVER == "intel", reason="the host driver's run covers it")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    program = tmp_path_factory.mktemp("status") / "status_client"
    source = ROOT / "test/clients/status_client.c"
    flags = [f"-I{ROOT}/src", f"-I{RUNTIME}/include", f"-L{RUNTIME}/lib"]
    libraries = [OBJ / ".libs/libtoolucp.a", "-lucp", "-luct", "-lucs", "-lze_loader"]
    run(os.environ.get("CC", "cc"), source, "-o", program, *flags, *libraries)
    return program


class Pair:
    def __init__(self, initiator, target, folder):
        self.initiator, self.target, self.folder = initiator, target, folder

    def transfer(self, line="", outcome="right"):
        print(line, file=self.initiator.stdin, flush=True)
        assert self.initiator.stdout.readline() == f"{outcome}\n", self.log(0)

    def log(self, rank):
        return (self.folder / f"{rank}.log").read_text()


@pytest.fixture
def start(client, tmp_path):
    """Starts a pair, and makes its first transfer."""
    with contextlib.ExitStack() as stack:

        def start_rank(rank, sock, env):
            log = {"UCX_LOG_FILE": "stderr", "UCX_LOG_LEVEL": "info"}
            process = subprocess.Popen(
                [client, str(rank), str(sock.fileno())],
                env=environment({**NO_KERNEL_ON_INTEL, **log, **env}),
                pass_fds=[sock.fileno()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stack.enter_context((tmp_path / f"{rank}.log").open("w")),
                text=True,
            )
            sock.close()
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        def start_pair(env, target_env=None, ends=None):
            first, second = ends or socket.socketpair()
            target = start_rank(1, second, env if target_env is None else target_env)
            pair = Pair(start_rank(0, first, env), target, tmp_path)
            pair.transfer()
            return pair

        yield start_pair


def show(process, *options):
    return run("ucx_ze_info", "--pid", process.pid, *options).stdout


def status(process):
    return json.loads(show(process, "--json"))


def metrics(process):
    """The samples, after checking that each is declared and stands once."""
    lines = show(process, "--prometheus").splitlines()
    declared = re.findall(r"# TYPE (\w+) (?:counter|gauge)", "\n".join(lines))
    samples = {}
    for line in (line for line in lines if not line.startswith("#")):
        pattern = rf'(\w+){{pid="{process.pid}"(?:,\w+="([^"\\]*)")?}} (\d+)'
        name, label, value = re.fullmatch(pattern, line).groups()
        assert declared.count(name) == 1
        assert (name, label) not in samples
        samples[name, label] = int(value)
    return samples


def paths_in(log):
    return re.findall(r"the path to the memory of process (\d+) is (\w+)", log)


def test_it_shows_direct_bytes_the_peer_and_its_mapped_memory(start):
    pair = start({})
    pair.transfer()
    initiator, target = status(pair.initiator), status(pair.target)

    assert initiator["bytes"] == NO_BYTES | {"direct": 2 * MOVED}
    assert (initiator["mapped_bytes"], initiator["mapped_objects"]) == (4 * MIB, 1)
    assert initiator["fallbacks"] == target["fallbacks"] == []
    assert initiator["peers"] == [
        {
            "pid": pair.target.pid,
            "host": socket.gethostname(),
            "name": TARGET_NAME,
            "state": "running",
            "paths": ["direct"],
            "mapped_bytes": 4 * MIB,
            "asked_for_ours": False,
        }
    ]
    assert (target["bytes"], target["exported_objects"]) == (NO_BYTES, 1)
    assert [(peer["pid"], peer["asked_for_ours"]) for peer in target["peers"]] == [
        (pair.initiator.pid, True)
    ]
    assert paths_in(pair.log(0)) == [(str(pair.target.pid), "direct")]


def test_a_killed_peer_is_dropped_as_its_memory_comes_back(start):
    pair = start({})
    pair.target.kill()

    eventually(lambda: status(pair.initiator)["mapped_bytes"] == 0)
    eventually(lambda: status(pair.initiator)["peers"] == [])
    assert metrics(pair.initiator)["ucx_ze_peers", "direct"] == 0


def test_it_shows_relayed_bytes_on_both_sides_with_the_cause(start):
    pair = start({"UCX_ZE_STAGE_PAIRS": "all"})
    pair.transfer()
    initiator, target = status(pair.initiator), status(pair.target)

    assert initiator["bytes"] == NO_BYTES | {"relayed": 2 * MOVED}
    assert [peer["paths"] for peer in initiator["peers"]] == [["relayed"]]
    (fallback,) = initiator["fallbacks"]
    assert fallback["cause"] == "UCX_ZE_STAGE_PAIRS says so"
    assert "cannot map the memory of the GPU at 0000:" in fallback["message"]
    assert (target["bytes"], target["served_bytes"]) == (NO_BYTES, 2 * MOVED)
    assert [each["cause"] for each in target["fallbacks"]] == [fallback["cause"]]
    assert target["relay_buffer_bytes"] >= MIB
    assert paths_in(pair.log(0)) == [(str(pair.target.pid), "relayed")]


@once
def test_it_shows_a_peer_whose_memory_is_staged(start):
    env = {"ZE_SIM_FAULT": "import", "UCX_ZE_IPC_RELAY_MAX_SIZE": 0}
    pair = start(SOFTWARE_DRIVER | env)
    report = status(pair.initiator)

    assert report["bytes"] == NO_BYTES | {"staged": MOVED}
    assert report["staged_bytes"] == NOT_STAGED | {"fault": MOVED}
    assert (report["mapped_bytes"], report["peers"][0]["paths"]) == (0, ["staged"])
    assert report["fallbacks"][0]["cause"] == "the driver refused the import"
    assert paths_in(pair.log(0)) == [(str(pair.target.pid), "staged")]


@pytest.mark.parametrize("lacks", [(True, False), (False, True), (True, True)])
def test_staging_for_lack_of_ze_ipc_is_seen_on_both_sides(start, lacks):
    pair = start(*(NO_IPC if lack else {} for lack in lacks))
    pair.transfer()

    for rank, process in enumerate([pair.initiator, pair.target]):
        report = status(process)
        (warning,) = re.findall(r"WARN +(ze.*)", pair.log(rank))
        where = "this process" if lacks[rank] else "a peer on this machine"

        assert f"UCX_TLS lacks ze_ipc in {where}" in warning
        assert report["bytes"] == NO_BYTES | {"staged": 2 * MOVED}
        assert report["fallbacks"] == [
            {"cause": "UCX_TLS lacks ze_ipc", "count": 1, "message": warning}
        ]


@once
def test_the_text_and_the_metrics_of_a_stopped_process(start):
    pair = start(SOFTWARE_DRIVER | {"UCX_ZE_IPC_GATHER": "y"})
    pair.initiator.send_signal(signal.SIGSTOP)
    text, samples = show(pair.initiator), metrics(pair.initiator)

    assert re.search(r"Bytes +direct +64.00 KiB\n +relayed +0 B\n +staged +0 B", text)
    assert re.search(rf"{pair.target.pid} .* running +direct +4.00 MiB +no", text)
    assert "launches: 1;" in text
    assert f"on {socket.gethostname()}, with ucx-ze {VERSION}\n" in text
    assert "Nothing has fallen back." in text
    assert {key: value for key, value in samples.items() if value} == {
        ("ucx_ze_build_info", VERSION): 1,
        ("ucx_ze_bytes_total", "direct"): MOVED,
        ("ucx_ze_kernel_launches_total", None): 1,
        ("ucx_ze_mapped_bytes", None): 4 * MIB,
        ("ucx_ze_mapped_objects", None): 1,
        ("ucx_ze_peers", "direct"): 1,
    }


@once
def test_the_text_and_the_metrics_name_a_fallback(start):
    env = {"ZE_SIM_FAULT": "kernel-build", "UCX_ZE_IPC_GATHER": "y"}
    pair = start(SOFTWARE_DRIVER | env)
    cause = "the gather kernel cannot be used"

    assert f"Fallback  {cause} (count: 1)" in show(pair.initiator)
    assert metrics(pair.initiator)["ucx_ze_fallbacks_total", cause] == 1


@once
def test_watching_follows_the_bytes_and_ends_with_the_process(start):
    pair = start({})
    command = ["ucx_ze_info", "--json", "--watch=0.05", f"--pid={pair.initiator.pid}"]

    with subprocess.Popen(
        command, env=environment(), stdout=subprocess.PIPE, text=True
    ) as watcher:

        def next_report():
            return json.loads("".join(iter(watcher.stdout.readline, "\n")))

        first = next_report()
        pair.transfer()
        while (later := next_report())["bytes"] == first["bytes"]:
            assert later["bytes_per_s"] == NO_BYTES
        pair.initiator.kill()
        watcher.stdout.read()

    assert (first["bytes"]["direct"], first["bytes_per_s"]["direct"]) == (MOVED, None)
    assert later["bytes"]["direct"] > MOVED
    assert later["bytes_per_s"]["direct"] > 0
    assert watcher.returncode == 0


@once
def test_a_process_without_the_plugin_is_told_from_none(start):
    pair = start({})

    without = run("ucx_ze_info", "--pid", os.getpid(), status=1)
    missing = run("ucx_ze_info", "--pid", 2**31 - 1, status=1)

    assert without.stdout == missing.stdout == ""
    assert "has no UCX context with this plugin" in without.stderr
    assert f"process {pair.initiator.pid} (initiator) has the plugin" in without.stderr
    assert "there is no process" in missing.stderr


@once
def test_a_short_message_is_no_fault(start):
    pair = start({"UCX_RNDV_THRESH": "inf"})
    pair.transfer("s")
    report = status(pair.initiator)

    assert report["bytes"] == NO_BYTES | {"direct": 2 * MOVED, "staged": 64}
    assert report["staged_bytes"] == NOT_STAGED | {"short_messages": 64}


def failures(process):
    counts = status(process)["failed_operations"]
    return {cause: count for cause, count in counts.items() if count}


def test_operations_on_a_dead_peer_are_counted(start):
    pair = start({})
    pair.target.kill()
    eventually(lambda: status(pair.initiator)["peers"] == [])
    pair.transfer(outcome="Connection reset by remote peer")

    assert failures(pair.initiator) == {"peer_gone": 16}
    assert metrics(pair.initiator)["ucx_ze_failed_operations_total", "peer_gone"] == 16
    assert "Failed    peer_gone (operations: 16)" in show(pair.initiator)


@once
def test_operations_that_wait_for_a_stopped_peer_are_counted(start):
    pair = start({"UCX_ZE_STAGE_PAIRS": "all"})
    pair.target.send_signal(signal.SIGSTOP)
    os.waitpid(pair.target.pid, os.WUNTRACED)
    pair.transfer(outcome="Endpoint timeout")

    assert failures(pair.initiator) == {"peer_timeout": 16}


def forward(source, sink, old=b"", new=b""):
    with source, sink, contextlib.suppress(OSError):
        while data := source.recv(MIB):
            sink.sendall(data.replace(old, new))


@once
def test_a_peer_of_another_release_is_named_with_ours(start):
    """The target's addresses get another version and release on their way."""
    (first, near), (far, second) = socket.socketpair(), socket.socketpair()
    ours, other = b"\3" + VERSION.encode()[:6], b"\x099.8.7\0"
    ours = ours.ljust(len(other), b"\0")
    for way in (near.dup(), far.dup()), (far, near, ours, other):
        threading.Thread(target=forward, args=way, daemon=True).start()

    pair = start({}, ends=(first, second))
    report = status(pair.initiator)

    (warning,) = re.findall(r"WARN +(ze.*)", pair.log(0))
    assert f"has ucx-ze 9.8.7 and this process {VERSION}." in warning
    assert [fallback["message"] for fallback in report["fallbacks"]] == [warning]
    assert report["staged_bytes"] == NOT_STAGED | {"fault": MOVED}


@once
def test_all_processes_are_shown_at_once_and_as_one_page(start):
    pair = start({})
    pids = {pair.initiator.pid, pair.target.pid}

    def show_all(*options):
        return run("ucx_ze_info", "--pid", "all", *options).stdout

    reports = {
        each["pid"]: each for each in json.loads(show_all("--json"))["processes"]
    }
    lines = show_all("--prometheus").splitlines()
    names = [re.match(r"(?:# \w+ )?(\w+)", line)[1] for line in lines]
    shown = re.findall(r"(?m)^Process +(\d+)", show_all())

    assert reports[pair.initiator.pid] == status(pair.initiator)
    assert pids <= reports.keys() & set(map(int, shown))
    assert names == sorted(names, key=names.index)
    for pid, moved in (pair.initiator.pid, MOVED), (pair.target.pid, 0):
        labels = f'pid="{pid}",host="{socket.gethostname()}",path="direct"'
        assert lines.count(f"ucx_ze_bytes_total{{{labels}}} {moved}") == 1
