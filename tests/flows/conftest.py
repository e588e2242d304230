import contextlib

import pytest

from preheat.nodes.runtime import runtime_of
from tests.flows.gateway_site import gateway_site
from tests.flows.relay import Relay
from tests.flows.site import Site
from tests.standin.hub import Hub, model_files


@pytest.fixture
def site(tmp_path, monkeypatch, prefect_server):
    with Hub() as hub:
        hub.publish("lab/tiny", model_files(100_000))
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("PREHEAT_HOME", str(tmp_path / "home"))
        site = Site(tmp_path)
        site.hub = hub
        yield site
    site.edit_cluster()
    with site.fleet() as fleet:
        for node in fleet.nodes():
            runtime = runtime_of(node, "process")
            for unit in runtime.units():
                runtime.remove(unit)


@pytest.fixture
def new_site(tmp_path_factory, monkeypatch, prefect_server):
    """Makes a GatewaySite, and ends its gateway and ranks after the test."""
    monkeypatch.setenv("PREHEAT_HOME", str(tmp_path_factory.mktemp("home")))
    with contextlib.ExitStack() as sites:
        yield lambda **options: sites.enter_context(gateway_site(tmp_path_factory.mktemp("site"), **options))


@pytest.fixture
def relay(prefect_server):
    relay = Relay(prefect_server.api_url)
    yield relay
    relay.cut()
