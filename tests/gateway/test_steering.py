import pytest
from pydantic import SecretStr

from preheat.gateway.address import gateway_url
from preheat.gateway.steering import Steering
from preheat.nodes.fleet import Fleet
from preheat.spec.cluster import Cluster
from tests.clients import Clients
from tests.gateway.local import route
from tests.lab.harness.system import wait_until


def test_routes_are_followed_in_the_order_of_their_seq_even_if_put_while_it_is_down(gateway, engine, cues):
    old, new = engine("v1"), engine("v2", "--api-key", "engine-key")
    gateway.edit(open=True)
    with gateway.fleet() as fleet:
        steering = Steering(fleet)
        steering.put(route(old, 2))
        assert steering.backends() == []
        gateway.ensure()
        with Clients(gateway.url) as clients, cues.holding("v1", "stream"):
            long = clients.long_stream()
            steering.put(route(new, 3, key=SecretStr("engine-key")))
            steering.put(route(old, 2))
            assert clients.versions() == {"v2"}
            [left] = [each for each in steering.backends() if each.url == old]
            assert (left.routed, left.in_flight > 0, long.ended) == (False, True, False)
        wait_until(lambda: [each.url for each in steering.backends()] == [new], "the old one to drain")

        [stored] = [path for path, data in gateway.files().items() if b"engine-key" in data]
        assert (
            stored.stat().st_mode & 0o777 == stored.parent.with_name("secret").stat().st_mode & 0o777 == 0o600
        )
        assert "engine-key" not in gateway.run("gateway", "status", "--json").expect(0, new).output
        before = stored.stat()
        steering.put(route(new, 3, key=SecretStr("engine-key")))
        assert stored.stat().st_ino == before.st_ino

        assert steering.routes() == {"svc": 3}
        steering.remove("svc", 4)
        steering.put(route(old, 3))
        assert (clients.ask().status, steering.routes()) == (404, {})


def test_a_pause_outlasts_an_unchanged_route_and_ends_with_a_new_one_or_by_itself(gateway, engine):
    url = engine("v1")
    gateway.edit(open=True)
    gateway.ensure()
    gateway.put(url, aliases=("chat",))
    with gateway.fleet() as fleet, Clients(gateway.url, model="chat") as clients:
        steering = Steering(fleet)
        steering.pause("svc", 600)
        steering.pause("absent", 600)
        steering.put(route(url, 2, aliases=("chat",)))
        wait_until(lambda: gateway.status().held == 4, "every client to be held")
        gateway.run("gateway", "status").expect(0, "svc (also chat) 0 in flight, 4 held", "no new requests")
        steering.put(route(url, 3, aliases=("chat",), release="next"))
        clients.served()
        steering.pause("svc", 0.5)
        clients.served()
        assert steering.routes() == {"svc": 3}


@pytest.mark.parametrize(
    ("host", "table", "url"),
    [
        ("local", None, None),
        ("local", {}, "http://127.0.0.1:4000"),
        ("a.invalid", {"port": 80}, "http://a.invalid:80"),
        ("alias", {}, "http://real.invalid:4000"),
        ("2001:db8::1", {"host": "::"}, "http://[2001:db8::1]:4000"),
        ("a.invalid", {"host": "llm.invalid", "tls_cert": "/c", "tls_key": "/k"}, "https://llm.invalid:4000"),
    ],
)
def test_the_url_is_known_without_a_connection(host, table, url, tmp_path, monkeypatch):
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/config").write_text("Host alias\n  HostName real.invalid\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    fleet = Fleet(Cluster(name="c", hardware="cpu", nodes=[{"host": host}], gateway=table))
    fleet.interrupt()
    assert gateway_url(fleet) == url
