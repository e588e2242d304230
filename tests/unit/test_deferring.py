"""Imports that are put off until their first use."""

import inspect
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from preheat.cli.deferring import defer


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """Defers the package `seldom`. Gives how often its code has run."""
    (tmp_path / "seldom").mkdir()
    (tmp_path / "runs").touch()
    code = f"with open({str(tmp_path / 'runs')!r}, 'a') as file: file.write('x')\nANSWER = 42"
    (tmp_path / "seldom/__init__.py").write_text(code)
    (tmp_path / "seldom/part.py").write_text("from seldom import ANSWER")
    monkeypatch.syspath_prepend(tmp_path)
    defer("seldom")
    yield lambda: len((tmp_path / "runs").read_text())
    for name in ("seldom", "seldom.part"):
        sys.modules.pop(name, None)


def test_a_module_runs_once_when_threads_first_read_from_it(runs):
    import seldom

    assert inspect.getmodule(inspect.currentframe()) and runs() == 0
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: seldom.ANSWER, range(8))) == {42}
    assert runs() == 1 and sys.modules["seldom"].__file__


def test_a_part_of_it_can_be_imported(runs):
    from seldom.part import ANSWER

    assert (ANSWER, runs()) == (42, 1)


def test_a_module_that_is_loaded_stays():
    defer("inspect")
    assert sys.modules["inspect"] is inspect
