import os
import shutil
import signal
import socket
import ssl
import subprocess
from pathlib import Path

import pytest

from preheat.errors import PreheatError, Refused
from preheat.gateway import launch, proxy
from preheat.gateway.keys import add_key
from preheat.nodes.fleet import together
from preheat.nodes.runtime import runtime_of
from tests import standin
from tests.clients import Clients
from tests.flows.site import local_cluster
from tests.lab.harness.system import wait_until


@pytest.fixture
def upgrade(tmp_path, monkeypatch):
    """Makes this a preheat whose proxy begins with one more line."""

    def to(line):
        folder = shutil.copytree(source, tmp_path / "upgrade", dirs_exist_ok=True)
        (folder / "__init__.py").write_text(line)
        monkeypatch.setattr(proxy, "__file__", str(folder / "__init__.py"))
        launch._code.cache_clear()

    source = Path(proxy.__file__).parent
    yield to
    launch._code.cache_clear()


def certificate(folder, name, *protection):
    cert, key = folder / f"{name}.pem", folder / f"{name}.key"
    words = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test -addext"
    argv = [*words.split(), "subjectAltName=IP:127.0.0.1", *(protection or ["-nodes"])]
    subprocess.run([*argv, "-keyout", key, "-out", cert], check=True, capture_output=True)
    return {"tls_cert": str(cert), "tls_key": str(key)}


def serving(gateway, node="n1"):
    return [each.id for each in gateway.proxies(node).serving]


def test_replacing_it_cuts_no_stream_and_a_new_one_that_fails_leaves_the_old(gateway, engine, cues, upgrade):
    gateway.edit(open=True)
    gateway.put(engine("v1"))
    assert sorted(together(range(3), lambda _: gateway.ensure())) == [False, False, True]
    first, files = serving(gateway), gateway.files()
    assert not gateway.ensure()
    assert gateway.files() == files

    with Clients(gateway.url) as clients:
        with cues.holding("v1", "stream"):
            long = clients.long_stream()
            upgrade("# later")
            assert not gateway.ensure(replace=False)
            assert serving(gateway) == first
            assert gateway.ensure()
            clients.served()
            [second] = serving(gateway)
            assert ([each.id for each in gateway.proxies().running], long.ended) == ([*first, second], False)
        wait_until(lambda: len(gateway.proxies().running) == 1, "the old one to exit")

        upgrade("raise SystemExit('it is broken')")
        gateway.edit(hold=7)
        with pytest.raises(PreheatError, match="exited as it started: it is broken") as raised:
            gateway.ensure()
        assert "still serves" in raised.value.hint
        assert gateway.proxies().settings_in_force.hold == 300
        assert (
            "holds requests for 300 s, but by [gateway] it holds requests for 7 s"
            in gateway.status().problems[0]
        )
        gateway.edit(port=standin.free_port(), open=False)
        found = gateway.status()
        assert (found.url, found.open) == (gateway.url, True)
        assert found.problems[0].startswith("the gateway lets everyone in, but")
        gateway.edit(port=gateway.port, open=True)
        clients.served()

        upgrade("# later")
        assert not gateway.ensure()
        assert (serving(gateway), gateway.proxies().settings_in_force.hold) == ([second], 7)
    folder = gateway.folder / "n1/data/gateway"
    assert [len(list(folder.glob(each))) for each in ("launches/*", "code/*", "instances/*.*")] == [1, 1, 1]
    with gateway.fleet() as fleet:
        assert runtime_of(fleet.node("n1"), "process").units() == []


def test_supervision_revives_only_one_that_died_and_a_stop_lets_streams_finish(gateway, engine, cues):
    assert (gateway.ensure(replace=False), gateway.status().state) == (False, "stopped")
    gateway.run("gateway", "start").expect(0, "lets nobody in", "preheat keys add NAME")
    gateway.edit(open=True)
    assert not gateway.run("gateway", "start", "--json").expect(0).json["started"]
    gateway.put(engine("v1"))

    [status] = gateway.proxies().statuses.values()
    os.kill(status.instance.pid, signal.SIGKILL)
    wait_until(lambda: gateway.status().state == "down", "it to die")
    assert gateway.ensure(replace=False)

    with Clients(gateway.url, streams=0) as clients:
        with cues.holding("v1", "stream"):
            long = clients.long_stream()
            stop = gateway.run("gateway", "stop", "--grace", "600").wait_for("for 1 request")
            assert gateway.answers() is None
        stop.expect(0, "has stopped")
        assert wait_until(lambda: long.ended) and long.whole
        assert (gateway.ensure(replace=False), gateway.status().state) == (False, "stopped")
        assert gateway.run("gateway", "stop", "--json").expect(0).json == {"stopped": False}

        assert gateway.ensure()
        with cues.holding("v1", "stream"):
            long = clients.long_stream()
            gateway.cluster = local_cluster(gateway.folder, name=gateway.name)
            for code, *words in ((2, "gateway", "status"), (2, "keys", "revoke", "ana"), (0, "status")):
                gateway.run(*words).expect(
                    code, f"still serves on port {gateway.port}", "preheat gateway stop"
                )
            gateway.run("gateway", "stop", "--grace", "0.2").expect(0, "cutting 1 request")
            assert wait_until(clients.take_failures) == [long]
    gateway.run("gateway", "status").expect(2, "has no gateway", "[gateway]")


def test_a_new_node_takes_the_keys_and_the_old_one_stops(gateway):
    with gateway.fleet() as fleet:
        key = add_key(fleet, "alice").get_secret_value()
    gateway.ensure()
    gateway.edit(node="n3")
    assert not gateway.ensure(replace=False)
    gateway.run("gateway", "start").expect(0, "stopping the gateway on n1")
    assert (serving(gateway, "n1"), len(serving(gateway, "n3")), gateway.answers(key)) == ([], 1, 200)
    gateway.edit(node="n1")
    assert not gateway.ensure(replace=False)


def test_it_serves_tls_and_what_cannot_work_is_refused_while_it_serves_on(new_gateway, tmp_path):
    gateway, neighbour = new_gateway(), new_gateway("neighbour")
    good, other = certificate(tmp_path, "good"), certificate(tmp_path, "other")
    neighbour.ensure()
    gateway.edit(open=True, **good)
    url = gateway.run("gateway", "start", "--json").expect(0).json["url"]
    assert url == f"https://127.0.0.1:{gateway.port}"
    before = serving(gateway)

    with socket.create_server(("127.0.0.1", 0)) as taken:
        for change, message in [
            ({"port": taken.getsockname()[1]}, "is in use"),
            ({"port": neighbour.port}, f"port {neighbour.port} is in use"),
            ({"host": "192.0.2.1"}, "not an address of this node"),
            ({"tls_cert": str(tmp_path / "absent.pem")}, "cannot read the gateway's tls_cert .*No such file"),
            ({"tls_key": other["tls_key"]}, "not a certificate and its private key"),
            (certificate(tmp_path, "locked", "-passout", "pass:secret"), "has a passphrase"),
        ]:
            gateway.edit(**{"host": "127.0.0.1", "port": gateway.port, **good} | change)
            with pytest.raises(Refused, match=message):
                gateway.ensure()
    assert serving(gateway) == before
    assert gateway.answers(url=url, verify=ssl.create_default_context(cafile=good["tls_cert"])) == 200

    gateway.edit(port=(port := standin.free_port()), **other)
    assert gateway.ensure()
    trust = ssl.create_default_context(cafile=other["tls_cert"])
    assert gateway.answers(url=f"https://127.0.0.1:{port}", verify=trust) == 200
    assert gateway.answers() is None
