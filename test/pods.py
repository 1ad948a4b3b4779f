# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""The pods of examples/kubernetes/pods.yaml, built from namespaces.

Each has its own network, PIDs, IPC, host name and mounts, and sees one card. A veth
pair joins the two, and nothing else.
"""

import contextlib
import json
import os
import socket
import subprocess
import time
import uuid

import manifest
import manual
import pytest
from helpers import NO_KERNEL_ON_INTEL, ROOT, WITH_COMPILER, environment, run

MOVED = 80 * 65536  # by each transfer of nixl_pod.py
UNSHARE = [
    "unshare",
    "--net",
    "--pid",
    "--ipc",
    "--uts",
    "--mount-proc",
    "--kill-child",
]
IP = ["env", "PATH=/usr/sbin:/sbin:/usr/bin:/bin", "ip"]
PYTHON = ROOT / ".build/nixl/bin/python"


def require_namespaces():
    veth = [*IP, "link", "add", "name", "one", "type", "veth", "peer", "name", "two"]
    if os.geteuid() != 0 or run(*UNSHARE, *veth, status=None).returncode != 0:
        pytest.skip("pods need root, namespaces, iproute2 and veth")


def fetch_python():
    run(ROOT / "buildlib/nixl", "-c", "")


def eventually(look):
    for _ in range(1200):
        if found := look():
            return found
        time.sleep(0.1)
    raise TimeoutError


class Pod:
    def __init__(self, stack, folder, number, definition):
        self.stack, self.folder, self.number = stack, folder, number
        self.name, self.spec = definition["metadata"]["name"], definition["spec"]
        self.address, self.log = f"10.0.0.{number + 1}", folder / f"{number}.log"
        self.user = self.spec["securityContext"]["runAsUser"]
        self.server, self.metrics = self.spec["containers"]
        self.env = manifest.launch(self.server, self.address).env

        # As its first process ends, Linux kills the rest.
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        first = subprocess.Popen([*UNSHARE, "sh", "-c", "echo; exec cat"], **pipes)
        self.first = stack.enter_context(first)
        first.stdout.readline()
        self.set_up(f"hostname {self.name}; mount -t sysfs none /sys")
        self.set_up("mount -t tmpfs none /dev/shm; mount -t tmpfs none /run")
        self.mount_host_paths()

    def enter(self):
        pid = self.first.pid
        own_pids = f"--pid=/proc/{pid}/ns/pid_for_children"
        return ["nsenter", f"--target={pid}", "-n", "-i", "-u", "-m", own_pids]

    def set_up(self, script):
        run(*self.enter(), "sh", "-ec", script)

    def mount_host_paths(self):
        volumes = {each["name"]: each for each in self.spec["volumes"]}
        for mount in self.server["volumeMounts"]:
            source = self.folder / volumes[mount["name"]]["hostPath"]["path"][1:]
            source.mkdir(0o755, parents=True, exist_ok=True)
            target = mount["mountPath"]
            self.set_up(f"mkdir {target}; mount --bind '{source}' {target}")

    def move_to_another_node(self):
        """UCX tells nodes apart by this file."""
        self.set_up(f"echo {uuid.uuid4()} >/run/boot_id")
        self.set_up("mount --bind /run/boot_id /proc/sys/kernel/random/boot_id")

    def command(self, words, user=None):
        user = self.user if user is None else user
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        return [str(word) for word in [*self.enter(), *become, *words]]

    def variables(self):
        machine = {"ZE_AFFINITY_MASK": self.number, "UCX_NET_DEVICES": "all"}
        nixl = {"UCX_MODULES": "^efa", "UCX_LOG_FILE": "stderr"}
        nixl |= {"NIXL_LOG_LEVEL": "WARN", "PYTHONPATH": ROOT / "examples"}
        return machine | nixl | NO_KERNEL_ON_INTEL | self.env

    def run_init_containers(self):
        for container in self.spec["initContainers"]:
            user = container["securityContext"]["runAsUser"]
            run(*self.command(manifest.launch(container, self.address).words, user))

    def run(self, *words, **arguments):
        return run(*self.command(words), env=self.variables(), **arguments)

    def start(self, *words, **arguments):
        process = subprocess.Popen(
            self.command(words),
            env=environment(self.variables()),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.stack.enter_context(self.log.open("a")),
            text=True,
            **arguments,
        )
        self.stack.enter_context(process)
        self.stack.callback(self.delete)
        return process

    def start_metrics(self):
        """Its emptyDir is the pod's /dev/shm."""
        fetch_python()
        words = manifest.launch(self.metrics, self.address).words
        path = f"PATH={PYTHON.parent}:{os.environ['PATH']}"
        self.start("env", "--chdir=/dev/shm", path, *words)

    def status(self):
        report = self.run("ucx_ze_info", "--pid", "all", "--json").stdout
        (process,) = json.loads(report)["processes"]
        return process

    def sent_bytes(self):
        path = "/sys/class/net/eth0/statistics/tx_bytes"
        return int(run(*self.enter(), "cat", path).stdout)

    def delete(self):
        self.first.stdin.close()


class Pods(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        require_namespaces()
        self.folder = folder
        self.prefill, self.decode = self.both = [
            Pod(self, folder, *each) for each in enumerate(manifest.pods().values())
        ]

        far_end = ["peer", "name", "eth0", "netns", self.decode.first.pid]
        in_prefill = ["nsenter", f"--target={self.prefill.first.pid}", "--net"]
        run(*in_prefill, *IP, "link", "add", "name", "eth0", "type", "veth", *far_end)
        for pod in self.both:
            ip = " ".join(IP)
            pod.set_up(
                f"{ip} address add {pod.address}/24 dev eth0; "
                f"{ip} link set eth0 up; {ip} link set lo up"
            )

        # Linux may report the carrier a second late, and UCX skips a link without.
        for pod in self.both:
            state = [*pod.enter(), "cat", "/sys/class/net/eth0/operstate"]
            eventually(lambda state=state: run(*state).stdout == "up\n")

    def run_init_containers(self):
        for pod in self.both:
            pod.run_init_containers()

    def unset(self, *names):
        for pod in self.both:
            pod.env = {key: pod.env[key] for key in pod.env.keys() - names}

    def mpirun(self, ranks, *words, env):
        """Runs that many ranks in each pod, as root and with all cards in sight."""
        agent = self.folder / "agent"
        script = "#!/bin/sh\nhost=$1; shift; case $host in\n"
        for pod in self.both:
            script += f'{pod.name}) exec {" ".join(pod.enter())} sh -c "$*";;\n'
        agent.write_text(script + "esac\n")
        agent.chmod(0o755)

        hosts = zip(self.both, ranks, strict=True)
        return run(
            *(*WITH_COMPILER, "nsenter", f"--target={self.prefill.first.pid}", "--net"),
            *("mpirun", "--bind-to", "none", "--prtemca", "plm_ssh_agent", agent),
            *("--prtemca", "plm_ssh_no_tree_spawn", 1, "-n", sum(ranks)),
            *(
                "--host",
                ",".join(f"{pod.name}:{count}" for pod, count in hosts),
                *words,
            ),
            env={**env, "UCX_NET_DEVICES": "eth0"},
        )

    def start_agents(self):
        """The decoder is the initiator."""
        fetch_python()
        program = [PYTHON, "-B", "-s", ROOT / "test/clients/nixl_pod.py"]
        for role, pod, end in zip([1, 0], self.both, socket.socketpair(), strict=True):
            with end:
                fd = end.fileno()
                self.initiator = pod.start(*program, role, fd, pass_fds=[fd])

    def transfer(self, operation):
        """Returns the number of staging copies on each side."""
        print(operation, file=self.initiator.stdin, flush=True)
        answer = self.initiator.stdout.readline().split()
        assert answer[:1] == ["0"], [pod.log.read_text() for pod in self.both]
        return [int(number) for number in answer[1:]]

    def poll(self):
        """The initiator has no thread that would call UCP's progress."""
        self.transfer("POLL")

    def check(self):
        """Runs the manual's two commands, and returns their reports."""
        script = manual.blocks("Two pods")[1].replace(" &\n", "\n")
        started = []
        for launch in manual.run_script(script.replace("PREFILL_IP", "10.0.0.1")):
            (pod,) = (each for each in self.both if each.name == launch.option("exec"))
            words = launch.words[launch.words.index("--") + 1 :]
            started.append(pod.start(*words, "--json"))

        reports = [json.loads(each.communicate()[0])["check"] for each in started]
        assert [each.returncode for each in started] == [
            int(not report["passed"]) for report in reports
        ]
        return [report["pairs"][0] for report in reports]
