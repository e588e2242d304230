import ast
import json
import os
import signal
import sys
from pathlib import Path

import pytest

from preheat import agent
from preheat.errors import Interrupted
from preheat.nodes.node import AgentError
from preheat.state.lease import Lease


@pytest.mark.parametrize(
    "file", sorted(Path(agent.__file__).parent.rglob("*.py")), ids=lambda file: file.name
)
def test_the_agent_is_python_3_9_with_the_standard_library_alone(file):
    nodes = list(ast.walk(ast.parse(file.read_text(), feature_version=(3, 9))))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    foreign = [name for name in names if name.split(".")[0] not in sys.stdlib_module_names]
    assert [name for name in foreign if not name.startswith("preheat.agent")] == []


def test_any_bytes_reach_any_path(controller, tmp_path):
    path, data = tmp_path / "a 'b' $(c)" / "d\ne", bytes(range(256)) * 5000
    controller().node("n1").call("files.write", {"path": str(path)}, payload=data)
    assert path.read_bytes() == data


def test_a_failure_names_the_node_the_path_and_the_cause(controller, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(AgentError, match=r"n1: Not a directory: .*file/below") as raised:
        controller().node("n1").call("files.make_folders", {"paths": [str(tmp_path / "file" / "below")]})
    assert raised.value.kind == "ENOTDIR"


def test_a_call_outlasts_the_death_of_the_agent(controller, tmp_path):
    fleet = controller()
    Lease(fleet, "deploy", "a").take(["n1"])
    [lease] = (
        fleet.node("n1").call("files.read", {"root": str(tmp_path), "pattern": "n1/data/leases/*"}).values()
    )
    os.kill(json.loads(lease)["agent"], signal.SIGKILL)

    assert fleet.node("n1").call("files.list_folder", {"path": str(tmp_path / "n1")}) == ["data"]


def test_work_that_was_cut_off_can_change_nothing_after_a_restart(controller, tmp_path):
    fleet = controller()
    old = fleet.node("n1")
    fleet.restart()
    with pytest.raises(Interrupted):
        old.call("files.write", {"path": str(tmp_path / "late")})
    assert not (tmp_path / "late").exists()
