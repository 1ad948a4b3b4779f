# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""The manifest against Kubernetes' schema, and the alerts in a real Prometheus."""

import json
import sys
from pathlib import Path

import kubernetes_validate
import manifest
import pytest
import yaml
from helpers import UNCOMPRESSED
from pods import PYTHON, eventually

FETCH = """
import sys, urllib.request as web
print(web.build_opener(web.ProxyHandler({})).open(sys.argv[1]).read().decode())"""


@pytest.mark.parametrize("release", ["1.30", "1.36"])
def test_the_manifest_fits_the_schema_and_a_misspelling_does_not(release):
    for pod in manifest.pods().values():
        kubernetes_validate.validate(pod, release, strict=True)

        pod["spec"]["shareProcessNamespaces"] = True
        with pytest.raises(kubernetes_validate.ValidationError):
            kubernetes_validate.validate(pod, release, strict=True)


def start_prometheus(pods):
    """It runs in the decoder's pod, and scrapes both as their annotations say."""
    notes = manifest.pods()["decode"]["metadata"]["annotations"]
    targets = [f"{pod.address}:{notes['prometheus.io/port']}" for pod in pods.both]
    job = {"job_name": "pods", "metrics_path": notes["prometheus.io/path"]}
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(manifest.FOLDER / "alerts.yaml")],
        "scrape_configs": [job | {"static_configs": [{"targets": targets}]}],
    }
    file = pods.decode.folder / "prometheus.yaml"
    file.write_text(yaml.safe_dump(config))
    pods.decode.set_up(f"install -m 644 '{file}' /run/prometheus.yaml")
    pods.decode.start(
        Path(sys.prefix, "bin/prometheus"),
        "--config.file=/run/prometheus.yaml",
        "--storage.tsdb.path=/dev/shm/prometheus",
        "--web.listen-address=127.0.0.1:9090",
    )


def query(pods, expression):
    url = f"http://127.0.0.1:9090/api/v1/query?query={expression}"
    answer = pods.decode.run(PYTHON, "-c", FETCH, url, status=None).stdout
    return json.loads(answer)["data"]["result"] if answer else []


def firing(pods):
    alerts = [each["metric"] for each in query(pods, 'ALERTS{alertstate="firing"}')]
    return {(alert["alertname"], alert["host"]) for alert in alerts}


@pytest.mark.parametrize(
    ("unset", "hosts"),
    [
        ([], []),
        (["UCX_ZE_IPC_SOCKET_DIR"], ["prefill", "decode"]),
        (UNCOMPRESSED, ["decode"]),
    ],
    ids=["direct", "staged", "relayed"],
)
def test_an_alert_fires_unless_transfers_are_direct(pods, monkeypatch, unset, hosts):
    monkeypatch.delenv("ZE_SIM_STATE", raising=False)
    for name in UNCOMPRESSED:
        monkeypatch.delenv(name, raising=False)
    pods.run_init_containers()
    pods.unset(*unset)
    pods.start_agents()
    for pod in pods.both:
        pod.start_metrics()
    start_prometheus(pods)

    def sees_bytes_move():
        pods.transfer("READ")
        return query(pods, "changes(ucx_ze_bytes_total[5m])>2")

    eventually(sees_bytes_move)
    assert len(query(pods, "ucx_ze_build_info")) == 2
    expected = {("GpuTransfersAreNotDirect", host) for host in hosts}
    eventually(lambda: firing(pods) == expected)
