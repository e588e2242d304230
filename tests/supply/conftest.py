import pytest

from tests.standin.hub import Hub
from tests.supply.site import Site


@pytest.fixture
def hub(monkeypatch, tmp_path):
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", str(tmp_path / "saved-token"))
    with Hub() as started:
        yield started


@pytest.fixture
def site(tmp_path, hub):
    """Makes a cluster of local nodes that fetch from the stand-in Hub."""
    return lambda nodes=3, **keys: Site.local(tmp_path, hub, nodes, **keys)
