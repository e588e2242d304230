"""What the commands say of a cluster with a gateway, shared nodes and replicas."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

import preheat
from tests.flows.site import local_cluster
from tests.lab.harness.system import wait_until

ODD = 'it\'s "a" $(model) `x` 模型'
TASKS = {"chat": [], "embed": ["--runner", "pooling"], "rerank": ["--convert", "classify"]}


def certificate_in(folder):
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    words = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*words.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return {"tls_cert": str(certificate), "tls_key": str(key)}


def pasted(site, service, client, **env):
    """Run all that `connect` prints for one client, and return what that prints."""
    printed = site.preheat("connect", service, "--client", client)
    assert (printed.returncode, printed.stderr) == (0, "")
    program = {"curl": "bash", "openai": sys.executable}[client]
    env = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", **env}
    done = subprocess.run([program], input=printed.stdout, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_what_connect_prints_reaches_each_kind_of_model_over_tls(new_site, tmp_path):
    tls = certificate_in(tmp_path)
    site = new_site(nodes=1, share_nodes=True, gpus_per_node=4, gateway=tls)
    site.run("connect").expect(2, "nothing is deployed")
    for name, flags in TASKS.items():
        args = ["--served-model-name", f"{ODD} {name}", *flags]
        done = site.deploy("v1", name=name, keys={"args": args, "aliases": [f"my-{name}"]})
        done.expect(
            0, "preheat keys add NAME", f"preheat connect {name}", f"https://127.0.0.1:{site.port}/v1"
        )
    site.run("connect").expect(0, "has no key yet")

    key = preheat.add_key("alice", site.cluster)
    env = {"PREHEAT_GATEWAY_KEY": key, "CURL_CA_BUNDLE": tls["tls_cert"], "SSL_CERT_FILE": tls["tls_cert"]}
    replies = {name: json.loads(pasted(site, name, "curl", **env)) for name in TASKS}
    assert replies["chat"]["choices"][0]["message"]["content"].strip() in pasted(
        site, "chat", "openai", **env
    )
    assert len(replies["embed"]["data"][0]["embedding"]) == len(
        json.loads(pasted(site, "embed", "openai", **env))
    )
    assert len(replies["rerank"]["results"]) == pasted(site, "rerank", "openai", **env).count(
        "relevance_score"
    )

    everything = site.run("connect", PREHEAT_GATEWAY_KEY=key).expect(0)
    assert key not in everything.output
    covered = [(each["client"], *each["services"]) for each in everything.json["snippets"]]
    assert covered[-3:] == [("open-webui", *TASKS), ("claude-code", "chat"), ("codex", "chat")]
    site.run("connect", "embed", "--client", "codex").expect(2, "/v1/responses", "curl, openai, open-webui")

    status = site.preheat("status", PYTHONPROFILEIMPORTTIME="1")
    assert not re.search(r"\| +(prefect|aiohttp)$", status.stderr, re.MULTILINE)
    for text in ("gateway  running", "1 key", "my-embed", "GPU 2, port", "free on n1: GPU 3\n"):
        assert text in status.stdout

    preheat.add_key("bob", site.cluster)
    preheat.revoke_key("alice", site.cluster)
    assert [each.name for each in preheat.list_keys(site.cluster)] == ["bob"]
    assert "error" in json.loads(pasted(site, "chat", "curl", **env))
    assert preheat.stop_gateway(site.cluster)
    site.run("stop", "embed").expect(0)
    site.run("connect").expect(0, "the gateway is stopped", "embed is stopped")
    assert site.run("status").expect(0, "preheat gateway start").json["gateway"]["state"] == "stopped"
    assert preheat.start_gateway(site.cluster)
    assert preheat.gateway_status(site.cluster).state == "running"


@pytest.mark.parametrize("gateway", [None, {"open": True}])
def test_a_client_needs_the_services_own_key_only_without_a_gateway(new_site, gateway):
    site = new_site(gateway=gateway)
    site.run("deploy", site.recipe("v1", keys={"host": "127.0.0.1"}), PREHEAT_API_KEY="engine-key").expect(0)
    assert "engine-key" not in site.run("connect", PREHEAT_API_KEY="engine-key").expect(0).output
    env = {} if gateway else {"PREHEAT_API_KEY": "engine-key"}
    assert "choices" in pasted(site, "svc", "curl", **env)
    assert pasted(site, "svc", "openai", **env).strip()

    with site.unreachable("n1"):
        site.run("connect").expect(0, "svc is down")
        found = site.run("status").expect(0).json
    assert found["gateway"]["state"] == "unreachable" if gateway else found["gateway"] is None


def test_the_commands_follow_a_service_with_replicas_through_a_change(new_site):
    site, two = new_site(nodes=1, share_nodes=True, gpus_per_node=3), {"replicas": 2}

    def plan(version, *flags, **keys):
        return site.run("plan", site.recipe(version, keys=two | keys), *flags).expect(0).json

    first = plan("v1")
    assert (first["order"], first["endpoint"], len(first["allocations"])) == ("start", site.url, 2)
    assert plan("v1", "--offline")["endpoint"] == site.url
    old = site.deploy("v1", keys=two).expect(0, "replicas 2").json["release"]
    assert plan("v1")["order"] == "unchanged"
    fewer = site.preheat("plan", site.recipe("v1"), "--set", "served-model-name=other")
    assert "from 2 to 1: replica 2 is stopped" in fewer.stdout
    assert "clients that ask for svc will get 404" in fewer.stderr
    site.run("plan", site.recipe("v1", keys=two), "--name", "twin").expect(
        0, "room for 1 of the 2", "is taken"
    )
    assert plan("v2", rollout={"overlap": "never"})["order"] == "stop_first"
    planned = plan("v2")
    assert planned["order"] == "beside"

    with site.cues.holding("v2", "boot"):
        change = site.deploy("v2", keys=two)
        site.wait_at(change, "v2", "boot")
        found = site.status()
        new = found.replicas[0].next_release
        assert (found.state, found.release) == ("changing", old)
        assert [each.serving for each in found.replicas] == [True, True]
        [booting] = [rank for rank in found.ranks if rank.release == new]
        [unit] = [unit for unit in site.survey().units if unit.release == new]
        assert unit.fingerprint == planned["fingerprint"]
        assert list(booting.gpus) == planned["ranks"][0]["gpu_indices"]
        assert f"(release {new}, new)" in site.preheat("status").stdout

        logs = site.run("logs", "svc").expect(0).json["logs"]
        assert [(log["replica"], log["release"]) for log in logs] == [(1, old), (1, new), (2, old)]
        assert f"[replica 2: 0 n1 {old}] " in site.preheat("logs", "svc").stdout
        assert len(site.run("logs", "svc", "--replica", "1", "--release", old).expect(0).json["logs"]) == 1
        site.run("logs", "svc", "--replica", "3").expect(2, "Replicas: 1, 2.")
        site.run("bench", "svc").expect(2, "is being deployed")
    change.expect(0, "downtime none")
    assert {each.replica for each in site.events() if each.release == new} == {1, 2}

    small = ["--concurrency", "1", "--requests", "2", "--output-len", "4"]
    measured = site.run("bench", "svc", *small).expect(0, "the first of 2 replicas").json
    assert measured["subject"]["url"] == site.status().engine_endpoint != site.url
    assert site.run("compare", "svc", "svc@previous").expect(0).json["a"]["points"]

    second = site.status().replicas[1].ranks[0]
    os.kill(next(rank.pid for rank in site.cues.ranks() if rank.port == second.port), signal.SIGKILL)
    wait_until(lambda: site.status().state == "degraded", "the loss to show")
    site.deploy("v2").expect(0)
    found = preheat.status(site.cluster)
    assert [(each.state, len(each.replicas)) for each in found.services] == [("serving", 1)]
    assert len(found.nodes[0].free_gpus) == 2


def test_a_deploy_warns_of_a_gateway_that_outlived_its_table(new_site):
    site = new_site(nodes=1)
    site.deploy("v1").expect(0)
    local_cluster(site.folder, 1, hf_endpoint=site.hub.url)
    warnings = site.deploy("v2", keys={"host": "127.0.0.1"}).expect(0).json["warnings"]
    assert any(f"its gateway still serves on port {site.port}" in each for each in warnings)
