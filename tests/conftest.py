from pathlib import Path

import pytest

pytest_plugins = ["tests.prefect_server", "tests.skips"]

ROOT = Path(__file__).parent.parent


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`make test` runs two processes. A file's tests stay together and in order, as do the lab's."""
    for item in items:
        path = item.path.relative_to(ROOT / "tests")
        item.add_marker(pytest.mark.xdist_group("lab" if path.parts[0] == "lab" else "-".join(path.parts)))


@pytest.fixture(scope="session")
def samples():
    folder = ROOT.parent / "shared" / "samples"
    if not folder.is_dir():
        pytest.skip("the sample files, which their authors own, are not beside this checkout")
    return folder
