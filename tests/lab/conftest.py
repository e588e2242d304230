import os
from pathlib import Path

import pytest

from tests.lab.harness import Lab, missing
from tests.lab.harness.service import Service


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.lab)


@pytest.fixture(scope="session")
def unavailable():
    """Skip with a reason, or fail where the lab is required."""
    return pytest.fail if os.environ.get("PREHEAT_LAB") == "required" else pytest.skip


@pytest.fixture(scope="session")
def lab(unavailable):
    """As the last test left it."""
    if os.environ.get("PREHEAT_LAB") == "off":
        pytest.skip("PREHEAT_LAB is off")
    if reason := missing():
        unavailable(reason)
    with Lab() as started:
        yield started


@pytest.fixture
def fresh_lab(lab, prefect_server):
    """Reset, and with a Prefect server for the flows."""
    lab.reset()
    return lab


@pytest.fixture
def new_service(lab, prefect_server):
    """Not deployed yet, on nodes that hold nothing but image layers."""
    lab.reset(keep_images=True)
    return Service(lab)


@pytest.fixture(scope="session")
def _services():
    return {}


@pytest.fixture
def service(lab, prefect_server, _services):
    """Serving. To save a deploy, it is the last test's where that one left it serving."""
    if not (lab.resets in _services and lab.serving()):
        lab.reset(keep_images=True)
        first = Service(lab)
        first.deploy(first.image()).expect(0)
        _services[lab.resets] = first
    yield _services[lab.resets]
    lab.heal()


@pytest.fixture
def before(service):
    """What the service said of itself before the test."""
    return service.lab.serving()
