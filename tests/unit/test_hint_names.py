"""A command in a hint can be pasted: it has no placeholder for a name that preheat knows."""

import ast
import re
import tomllib
from pathlib import Path

import pytest

from preheat.nodes.fleet import Fleet
from preheat.spec.loading import load_cluster

ROOT = Path(__file__).parents[2]
PLACEHOLDER = re.compile(
    r"\b(preheat|sudo|docker|openssl) [^`.;]*?\b(SERVICE|NODE|RELEASE|USER|IMAGE|HF_HOME|KEY|DIR)\b"
)


def messages(path):
    """Every string but the docstrings, which are help and may have placeholders."""
    tree = ast.parse(path.read_text())
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    constants = (node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in docstrings)
    return [node.value for node in constants if isinstance(node.value, str)]


def test_no_message_has_a_placeholder_in_a_command():
    folders = ("preheat", "flows", "tasks", "blocks", "deployments")
    said = [text for folder in folders for path in (ROOT / folder).rglob("*.py") for text in messages(path)]
    for table in (ROOT / "preheat/diagnosis/faults").glob("*.toml"):
        for row in tomllib.loads(table.read_text()).values():
            said += [row.get("hint", ""), *row.get("advice", {}).values()]
    assert len(said) > 1000
    assert [text for text in said if PLACEHOLDER.search(text)] == []


@pytest.mark.parametrize(
    ("ref", "command"),
    [(None, "preheat start 'a b'"), ("my site.toml", "preheat start 'a b' --cluster 'my site.toml'")],
)
def test_a_command_names_the_cluster_as_the_operator_did(ref, command):
    assert Fleet(load_cluster("local"), ref=ref).command("start", "a b") == command
