"""A deployed service, measured and compared as an operator would."""

import json
import subprocess

import pytest
import tomlkit
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import ArtifactFilter, ArtifactFilterKey

from tests import standin
from tests.lab.harness.command import executable

SERVICE = "Bench_me.1"


@pytest.fixture
def preheat(tmp_path, prefect_server):
    node = {"name": "n1", "host": "local", "fabric_ip": "127.0.0.1"}
    paths = {"data_dir": str(tmp_path / "data"), "hf_home": str(tmp_path / "hub")}
    cluster = {"hardware": "cpu", "runtime": "process", **paths, "nodes": [node]}
    (tmp_path / "cluster.toml").write_text(tomlkit.dumps(cluster))

    def run(*words, code=0):
        command = [executable(), *words, "--cluster", "cluster.toml", "--json"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return json.loads(done.stdout)

    yield run
    subprocess.run([executable(), "stop", SERVICE, "--cluster", "cluster.toml"], cwd=tmp_path)


@pytest.fixture
def recipes(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text("{}")
    shared = {
        "engine": "vllm",
        "model": str(tmp_path / "model"),
        "entrypoint": standin.entrypoint(),
        "host": "127.0.0.1",
        "port": standin.free_port(),
        "warmup": {"rounds": 0},
        "benchmark": {"concurrency": [1, 2], "requests": 2, "max_regression": 1},
    }
    for name, size in (("small", "8"), ("large", "16"), ("untried", "32")):
        (tmp_path / f"{name}.toml").write_text(tomlkit.dumps({"args": ["--max-num-seqs", size], **shared}))


def artifact_types(pattern):
    with get_client(sync_client=True) as client:
        found = client.read_artifacts(artifact_filter=ArtifactFilter(key=ArtifactFilterKey(like_=pattern)))
    return {(artifact.key.rpartition("-")[2], artifact.type) for artifact in found}


def test_results_are_stored_with_each_release_charted_and_compared(preheat, recipes, tmp_path):
    first, second = (preheat("deploy", f"{name}.toml", "--name", SERVICE) for name in ("small", "large"))
    assert [one["benchmark"]["verdict"]["outcome"] for one in (first, second)] == ["baseline", "passed"]

    by_hand = preheat("bench", SERVICE, "--concurrency", "3", "--requests", "6")
    assert by_hand["subject"]["release"] == second["release"]
    assert [(point["concurrency"], point["completed"]) for point in by_hand["points"]] == [(3, 6)]
    assert {("latency", "image"), ("trend", "image")} < artifact_types("benchmark-bench-me-1-%")

    for sides in ([SERVICE], [f"{SERVICE}@previous", SERVICE], ["small.toml", "large.toml"]):
        comparison = preheat("compare", *sides)
        assert comparison["differences"] == [{"setting": "--max-num-seqs", "a": "8", "b": "16"}]
        assert comparison["changes"] and all(change["b"] for change in comparison["changes"])

    planned = preheat("compare", f"{SERVICE}@{first['release']}", "untried.toml", "--html", "report.html")
    assert {"setting": "--max-num-seqs", "a": "8", "b": "32"} in planned["differences"]
    assert "has not been measured" in (tmp_path / "report.html").read_text()
    assert second["release"] in preheat("compare", f"{SERVICE}@nothing", SERVICE, code=2)["error"]["hint"]
    assert SERVICE in preheat("bench", "other", code=2)["error"]["hint"]
