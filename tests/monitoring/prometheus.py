"""The real Prometheus and promtool, and the expressions that are shipped for them."""

import contextlib
import json
import os
import shutil
import subprocess

import httpx
import pytest
import yaml

from preheat.deployments.monitoring.exporter import shipped
from tests import standin
from tests.lab.harness.system import wait_until


def require_prometheus():
    if not (shutil.which("prometheus") and shutil.which("promtool")):
        end = pytest.fail if os.environ.get("PREHEAT_LAB") == "required" else pytest.skip
        end("needs prometheus and promtool on PATH, such as Debian's")


def promtool(*words, stdin=None):
    require_prometheus()
    done = subprocess.run(["promtool", *map(str, words)], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def rules():
    return {
        rule["alert"]: rule
        for group in yaml.safe_load(shipped("alerts.yml"))["groups"]
        for rule in group["rules"]
    }


def panels(cluster="c"):
    """Each panel's expressions, with the variables filled in as Grafana would."""

    def filled(text):
        return text.replace("$cluster", cluster).replace("$service", ".*").replace("$__rate_interval", "1m")

    listed = json.loads(shipped("dashboard.json"))["panels"]
    return {panel["title"]: [filled(each["expr"]) for each in panel["targets"]] for panel in listed}


@contextlib.contextmanager
def prometheus(folder, target, alerts):
    """Yields a function from an expression to its rows of labels and a value."""
    folder.mkdir()
    (folder / "alerts.yml").write_text(alerts)
    job = {"job_name": "preheat", "static_configs": [{"targets": [target]}]}
    often = {"scrape_interval": "2s", "evaluation_interval": "1s"}
    config = {"global": often, "rule_files": ["alerts.yml"], "scrape_configs": [job]}
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{standin.free_port()}"
    argv = [
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={address}",
    ]

    def is_ready():
        assert process.poll() is None, (folder / "log").read_text()
        with contextlib.suppress(httpx.TransportError):
            return http.get("/-/ready").is_success

    def query(expression):
        answer = http.get("/api/v1/query", params={"query": expression}).json()
        assert answer["status"] == "success", answer
        return [(row["metric"], float(row["value"][1])) for row in answer["data"]["result"]]

    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(argv, cwd=folder, stderr=log) as process,
        httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=60) as http,
    ):
        try:
            wait_until(is_ready, "Prometheus")
            yield query
        finally:
            process.kill()
