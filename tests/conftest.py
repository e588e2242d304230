from pathlib import Path

import pytest

pytest_plugins = ["tests.prefect_server"]

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def samples():
    folder = ROOT.parent / "shared" / "samples"
    if not folder.is_dir():
        pytest.skip("the sample files, which their authors own, are not beside this checkout")
    return folder
