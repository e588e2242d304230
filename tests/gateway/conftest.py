import contextlib

import pytest

from tests import standin
from tests.gateway.local import LocalGateway
from tests.standin.cues import Cues


@pytest.fixture
def new_gateway(tmp_path, monkeypatch):
    monkeypatch.setenv("PREHEAT_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    with contextlib.ExitStack() as stack:
        yield lambda name="here": stack.enter_context(contextlib.closing(LocalGateway(tmp_path / name)))


@pytest.fixture
def gateway(new_gateway):
    return new_gateway()


@pytest.fixture
def cues(tmp_path):
    return Cues(tmp_path / "cues")


@pytest.fixture
def engine(cues):
    """Starts a stand-in of some version, and gives its URL."""
    with contextlib.ExitStack() as stack:

        def start(version, *flags):
            env = {"STANDIN_VERSION": version, "STANDIN_CUES": str(cues.folder), "STANDIN_TPOT_MS": "10"}
            return stack.enter_context(standin.running(*flags, model="svc", env=env))

        yield start
