"""Programs that were written against an earlier release."""

import importlib
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import preheat
from preheat import moved
from tests.conftest import ROOT

# Each module of that release, and the public names that it defined. It never changes.
RELEASED = [line.split() for line in Path(__file__).with_name("names-0a2a1ea.txt").read_text().splitlines()]
# Steps of a deploy that wrote the journal or a Hold's flags from outside. No doc offered them.
NOW_IN_THE_SWITCH = {
    "stages.gates": "await_health await_warmup require_ranks is_serving",
    "stages.switch": "resumable answers adopt begin commit retune",
    "stages.undo": "reject turn_back close stop_service",
    "tasks.benchmark": "benchmark_release",
    "tasks.boot": "benchmark",
}


def in_a_new_process(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout


def test_every_released_name_is_still_found_at_its_old_path():
    lost = [
        f"{path}.{name}"
        for path, *names in RELEASED
        for module in [importlib.import_module(path)]
        for name in names
        if not hasattr(module, name)
    ]
    assert lost == [
        f"preheat.{path}.{name}" for path, names in NOW_IN_THE_SWITCH.items() for name in names.split()
    ]


def test_a_module_that_moved_is_the_same_object_under_both_paths():
    for old, new in moved.MODULES.items():
        module = importlib.import_module(f"preheat.{old}")
        assert module is importlib.import_module(f"preheat.{new}")
        assert module.__spec__.name == f"preheat.{new}"


def test_the_first_import_of_a_process_may_be_an_old_path():
    program = """
from preheat.stages.outcome import RunFailed
from preheat.stages.supply import hub
from preheat.nodes import ledger
import preheat.stages.survey
print(RunFailed is preheat.RunFailed, hub.__name__, ledger.STATE, preheat.stages.survey.survey.__name__)
"""
    assert in_a_new_process(program).split() == ["True", "preheat.supply.weights.hub", "state.json", "survey"]


def test_a_pickle_that_names_an_old_path_loads():
    assert pickle.loads(b"cpreheat.stages.outcome\nOutcome\n.") is preheat.Outcome


def test_a_path_that_never_existed_is_still_an_import_error():
    with pytest.raises(ModuleNotFoundError, match=r"preheat\.stages\.nothing"):
        importlib.import_module("preheat.stages.nothing")
    with pytest.raises(ImportError, match="nothing"):
        from preheat import nothing  # noqa: F401


def test_every_deployments_entrypoint_is_a_flow_that_preheat_exports():
    for deployment in yaml.safe_load((ROOT / "deployments/prefect.yaml").read_text())["deployments"]:
        module, _, name = deployment["entrypoint"].rpartition(".")
        flow = getattr(importlib.import_module(module), name)
        # `preheat.status` is the function, which needs no Prefect.
        assert flow.name == name and (name == "status" or flow is getattr(preheat, name))


def test_the_manual_names_all_that_preheat_exports():
    manual = (ROOT / "docs/python.md").read_text()
    assert [name for name in preheat.__all__ if not re.search(rf"`{name}\b", manual)] == []
    assert all(getattr(preheat, name) for name in preheat.__all__)


def test_planning_and_reading_import_no_prefect():
    program = "from preheat import history, load_recipe, make_plan, status; import sys; print(*sys.modules)"
    assert "prefect" not in in_a_new_process(program).split()
