# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""Reads the pods of examples/kubernetes/pods.yaml."""

import re

import yaml
from manual import ROOT, Launch

FOLDER = ROOT / "examples/kubernetes"


def pods():
    documents = yaml.safe_load_all((FOLDER / "pods.yaml").read_text())
    return {pod["metadata"]["name"]: pod for pod in documents}


def launch(container, address):
    """What Kubernetes starts in the container, in a pod with that IP address."""
    fields = {"status.podIP": address}
    env = {
        each["name"]: each.get("value")
        or fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
        for each in container.get("env", [])
    }
    words = container["command"] + container.get("args", [])
    assert not any(re.search(r"\$[($]", word) for word in words), "it would expand"
    return Launch(words, env)
