import pytest

from tests.unit.planning.files import Files


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("PREHEAT_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("PREHEAT_API_KEY", raising=False)
    return Files(tmp_path)
