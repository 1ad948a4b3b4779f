# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""UCX's own ucx_perftest on Level Zero memory."""

import re
import socket
import subprocess

import pytest
from helpers import NO_KERNEL_ON_INTEL, SOFTWARE_DRIVER, environment, run


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def perftest(*options, both=(), env=None, status=0):
    """Returns what the client and the server printed."""
    env = {"UCX_PROTO_INFO": "y", **NO_KERNEL_ON_INTEL, **(env or {})}
    port = free_port()
    with subprocess.Popen(
        ["stdbuf", "-oL", "ucx_perftest", "-p", port, *both],
        env=environment(env),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as server:
        try:
            assert any("Waiting for connection" in line for line in server.stdout)
            client = ["ucx_perftest", "127.0.0.1", "-p", port, "-n", "200", "-w", "10"]
            output = run(*client, *both, *options, env=env, status=status).stdout
            served = server.communicate(timeout=60)[0]
        finally:
            server.kill()

    if status == 0:
        assert server.returncode == 0, served
        assert re.search(r"^Final: +200 ", output, re.MULTILINE), output
        assert not re.search("WARN|ERROR", output + served)
    return output, served


def transport_for(output, operation, size):
    """The last word of UCP's protocol table, in the row for this size."""
    text = re.sub(r"^\[.*?\] \[.*?\] +", "", output, flags=re.MULTILINE)
    heading = rf"^\|.*{operation}.*\n\+.*\n\| *Range.*\n\+.*\n"
    tables = re.findall(heading + r"((?:\|.*\n)+)", text, re.MULTILINE)
    for first, last, config in re.findall(
        r"^\| *(\d+[KM]?)(?:\.\.(\w+))? \|.*\| (.*?) *\|$", tables[-1], re.MULTILINE
    ):
        if in_bytes(first) <= size <= in_bytes(last or first):
            return config
    raise AssertionError(output)


def in_bytes(text):
    if text == "inf":
        return float("inf")
    return int(text.rstrip("KM")) * {"K": 2**10, "M": 2**20}.get(text[-1], 1)


@pytest.mark.parametrize("errors", [[], ["-e"]], ids=["plain", "peer_errors"])
@pytest.mark.parametrize(
    ("test", "operation"),
    [
        ("ucp_put_bw", r"ucp_put\*.* from ze-device\S* to ze-device"),
        ("ucp_get", r"ucp_get\*.* into ze-device\S* from ze-device"),
        ("tag_bw", r"ucp_tag_send\*.* from ze-device"),
        ("tag_lat", r"ucp_tag_send\*.* from ze-device"),
    ],
    ids=["ucp_put_bw", "ucp_get", "tag_bw", "tag_lat"],
)
def test_ucp_tests_run_over_ze_ipc(test, operation, errors):
    output, _ = perftest("-t", test, "-m", "ze", "-s", "32768", *errors)

    assert transport_for(output, operation, 32768) == "ze_ipc/ze_ipc"


@pytest.mark.parametrize(
    ("options", "sent", "received"),
    [
        (["-m", "ze-device"], "ze-device", "ze-device"),
        (["-m", "ze-host"], "ze-host", "ze-host"),
        (["-m", "ze-managed"], "ze-managed", "ze-managed"),
        (["-m", "host,ze"], "host", "ze-device"),
        (["-emze,ze-host"], "ze-device", "ze-host"),
    ],
)
def test_memory_types_and_their_short_form(options, sent, received):
    _, served = perftest("-t", "tag_bw", "-s", "65536", *options)

    assert re.search(rf"Send memory: +{sent} ", served)
    assert re.search(rf"Recv memory: +{received} ", served)


@pytest.mark.parametrize(
    ("options", "client_gpu", "server_gpu"),
    [([], 1, 0), (["-a", "ze:0"], 0, 0), (["-a", "ze-device:0,ze-device:1"], 0, 1)],
)
def test_gpus_are_chosen_with_a(options, client_gpu, server_gpu):
    outputs = perftest("-t", "tag_lat", "-m", "ze", *options, env=SOFTWARE_DRIVER)

    gpus = [set(re.findall(r"from ze-device/GPU(\d)", text)) for text in outputs]
    assert gpus == [{str(client_gpu)}, {str(server_gpu)}]


def test_a_gpu_that_does_not_exist_is_named():
    output, _ = perftest("-t", "tag_lat", "-m", "ze", "-a", "ze:99", status=255)

    assert "there is no Level Zero GPU 99" in output


@pytest.mark.parametrize("test", ["put_bw", "get"])
def test_uct_tests_run_on_ze_ipc(test):
    device = ["-x", "ze_ipc", "-d", "ze_ipc"]

    _, served = perftest("-t", test, "-m", "ze", "-D", "zcopy", both=device)

    assert re.search(r"API: +transport layer", served)


@pytest.mark.parametrize("memory", ["ze", "host,ze", "ze-host,ze-managed"])
@pytest.mark.parametrize("layout", ["short", "zcopy"])
def test_uct_tests_run_on_ze_copy(memory, layout):
    options = ["-t", "put_bw", "-x", "ze_copy", "-d", "ze_cpy", "-D", layout]

    result = run("ucx_perftest", "-l", "-n", "200", "-m", memory, *options)

    assert re.search(r"^Final: +200 ", result.stdout, re.MULTILINE)


def test_atomics_on_device_memory_run_through_ucp():
    _, served = perftest("-t", "ucp_fadd", "-m", "ze")

    assert re.search(r"Recv memory: +ze-device ", served)


def test_atomics_on_device_memory_are_refused_through_uct():
    options = ["-t", "fadd", "-x", "self", "-d", "memory", "-m", "ze"]

    result = run("ucx_perftest", "-l", *options, status=255)

    assert "do not work on ze-device memory through UCT" in result.stdout
