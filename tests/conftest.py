from collections import Counter
from pathlib import Path

import pytest

pytest_plugins = ["tests.prefect_server", "tests.skips"]

ROOT = Path(__file__).parent.parent


def _group_of(item):
    """A file's tests stay together and in order, as do a lab's. The real engines have a lab of their own."""
    path = item.path.relative_to(ROOT / "tests")
    if path.parts[0] != "lab":
        return "-".join(path.parts)
    return "lab-engines" if path.name.startswith("test_real_") else "lab"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """`make test` hands the groups to its processes in this order: the labs, which take longest, go first."""
    groups = {item: _group_of(item) for item in items}
    for item, group in groups.items():
        item.add_marker(pytest.mark.xdist_group(group))
    if hasattr(config, "workerinput"):
        sizes = Counter(groups.values())
        items.sort(key=lambda item: (not groups[item].startswith("lab"), -sizes[groups[item]], groups[item]))


@pytest.fixture(scope="session")
def samples():
    folder = ROOT.parent / "shared" / "samples"
    if not folder.is_dir():
        pytest.skip("the sample files, which their authors own, are not beside this checkout")
    return folder
