# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""The processes of one server. Each has an object, whose methods a test calls."""

import contextlib
import multiprocessing
import os
import socket
import tempfile
import traceback

import manual
from kv_pair import PATIENCE_SECONDS
from ze_counters import counters

# A server takes long to import, so the ranks come from a process that has it.
processes = multiprocessing.get_context("forkserver")

# Intel's driver needs these as that process starts.
os.environ.update(manual.exports("For every server"))


def preload(*modules):
    """After conda-forge's PyTorch, NIXL would crash on that one's copy of protobuf."""
    processes.set_forkserver_preload(["nixl_cu13", *modules])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Rank:
    def bytes_moved(self):
        """Direct, relayed and staged"""
        found = counters("bytes"), counters("relayed_bytes")
        return [*map(sum, found), sum(counters("bytes", "ze_copy"))]

    def has_posted_lists(self):
        return bool(os.listdir(os.environ["UCX_PROTO_INFO_DIR"]))


def serve(pipe, env, kind, *arguments):
    """Answers each call of a method with its result, or ends with a traceback."""
    # Nothing counts scatter lists, but UCX writes a file as it chooses their protocol.
    os.environ.update(env, UCX_PROTO_INFO="* sgl*")
    os.environ["UCX_PROTO_INFO_DIR"] = tempfile.mkdtemp()
    try:
        rank, method = kind(*arguments), None
        while method != "close":
            method, parameters = pipe.recv()
            pipe.send((getattr(rank, method)(*parameters), None))
    except Exception:
        pipe.send((None, traceback.format_exc()))
        raise


class Ranks(contextlib.AbstractContextManager):
    """Each sees one of the GPUs, and is made by kind(*arguments, rank)."""

    def __init__(self, gpus, env, kind, *arguments):
        self.pipes, self.workers = [], []
        for rank, gpu in enumerate(gpus):
            ours, theirs = processes.Pipe()
            own = {**env, "ZE_AFFINITY_MASK": str(gpu)}
            words = theirs, own, kind, *arguments, rank
            self.workers.append(processes.Process(target=serve, args=words))
            self.workers[-1].start()
            theirs.close()
            self.pipes.append(ours)

    def call(self, method, *parameters):
        """Calls a method of each rank, and returns their results."""
        results = []
        for pipe in self.pipes:
            pipe.send((method, parameters))
        for pipe in self.pipes:
            assert pipe.poll(PATIENCE_SECONDS), f"a rank hangs in {method}"
            result, failure = pipe.recv()
            assert failure is None, failure
            results.append(result)
        return results

    def close(self):
        """Returns the ranks' exit statuses."""
        self.call("close")
        for process in self.workers:
            process.join(PATIENCE_SECONDS)
        return [process.exitcode for process in self.workers]

    def kill(self):
        for process in self.workers:
            process.kill()
            process.join()

    def __exit__(self, *error):
        self.kill()
