"""The settings that `preheat connect` prints, read back by a shell, by Python and by a TOML parser."""

import ast
import json
import subprocess
import tomllib

import pytest

from preheat.cli.clients import CLIENTS
from preheat.cli.clients.target import Target

NAMES = [
    "org/model",
    'it\'s "$(echo no)" `echo no` $HOME \\n !! #;&',
    "模型 🔥\u202e\x1b[2J\x7f\x9b\nb",
    "-x=~",
]
# Each prints the arguments and the environment that the real program would get.
PROGRAMS = "".join(
    f"""{name}() {{ printf '%s\\0' "$@" --env; env -0; }}\n""" for name in ("curl", "docker", "claude")
)


def target(model="m", **fields):
    defaults = {"service": "svc", "endpoint": "http://gpu1:4000", "key_variable": "KEY", "tools": True}
    apis = () if "task" in fields else ("messages", "responses")
    return Target(**{"state": "serving", "model": model, "apis": apis, **defaults, **fields})


def snippet(client, *targets):
    [found] = CLIENTS[client][1](targets)
    assert found.text.replace("\n", "").isprintable()
    return found


def run(client, *targets):
    script = PROGRAMS + snippet(client, *targets).text
    env = {"KEY": "se cret", "ANTHROPIC_API_KEY": "the user's own"}
    said = subprocess.run(
        ["bash", "-euc", script], env=env, capture_output=True, text=True, check=True
    ).stdout
    words, _, variables = said.partition("--env\0")
    return words.split("\0")[:-1], dict(each.split("=", 1) for each in variables.split("\0")[:-1])


def container(*targets):
    words, env = run("open-webui", *targets)
    assert "se cret" not in " ".join(words)
    given = [words[at + 1].partition("=") for at, word in enumerate(words) if word == "-e"]
    return " ".join(words), {name: value if equals else env[name] for name, equals, value in given}


@pytest.mark.parametrize("name", NAMES)
def test_a_models_name_stays_text(name):
    words, _ = run("curl", target(name))
    assert json.loads(words[-1])["model"] == name
    assert "Authorization: Bearer se cret" in words

    program = ast.parse(snippet("openai", target(name)).text)
    [model] = [node for node in ast.walk(program) if isinstance(node, ast.keyword) and node.arg == "model"]
    assert model.value.value == name

    _, env = run("claude-code", target(name))
    assert [value for variable, value in env.items() if variable.endswith("_MODEL")] == [name] * 6
    assert tomllib.loads(snippet("codex", target(name)).text)["model"] == name
    assert container(target(name, task="embed"))[1]["RAG_EMBEDDING_MODEL"] == name


def test_claude_code_gets_no_v1_no_key_of_anthropics_and_a_reply_that_fits_the_context():
    _, env = run("claude-code", target(max_model_len=65536))
    assert env["ANTHROPIC_BASE_URL"] == "http://gpu1:4000"
    assert (env["ANTHROPIC_AUTH_TOKEN"], env["ANTHROPIC_API_KEY"]) == ("se cret", "")
    assert int(env["CLAUDE_CODE_MAX_OUTPUT_TOKENS"]) < int(env["CLAUDE_CODE_MAX_CONTEXT_TOKENS"]) == 65536


def test_codex_gets_a_provider_of_the_responses_api():
    config = tomllib.loads(snippet("codex", target(max_model_len=65536)).text)
    assert config["model_context_window"] == 65536
    assert config["model_providers"][config["model_provider"]] == {
        "name": "preheat",
        "base_url": "http://gpu1:4000/v1",
        "wire_api": "responses",
        "env_key": "KEY",
    }


def test_open_webui_gets_every_url_with_its_own_key():
    other = target("n", endpoint="http://gpu2:8000", key_variable=None)
    command, env = container(target(), other, target("e", task="embed"), target("r", task="rerank"))
    assert "-p 3000:8080" in command
    assert env["OPENAI_API_BASE_URLS"] == "http://gpu1:4000/v1;http://gpu2:8000/v1"
    assert env["OPENAI_API_KEYS"] == "se cret;none"
    assert (env["RAG_EMBEDDING_MODEL"], env["RAG_OPENAI_API_KEY"]) == ("e", "se cret")
    assert env["RAG_EXTERNAL_RERANKER_URL"] == "http://gpu1:4000/v1/rerank"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::1]"])
def test_open_webui_reaches_loopback_by_the_hosts_network(host):
    command, env = container(target(endpoint=f"http://{host}:4000"))
    assert "--network host" in command
    assert (env["PORT"], env["OPENAI_API_BASE_URL"]) == ("3000", f"http://{host}:4000/v1")


@pytest.mark.parametrize("client", CLIENTS)
def test_an_open_endpoint_needs_no_variable_and_tls_gets_a_note(client):
    found = snippet(client, target(key_variable=None, endpoint="https://gpu1:4000"))
    assert not any(word in found.text for word in ("$", "environ", "env_key"))
    assert "your own CA" in found.notes[-1]


@pytest.mark.parametrize("client", ["claude-code", "codex"])
def test_a_coding_agent_is_told_what_the_model_lacks(client):
    assert CLIENTS[client][1]([target(apis=())]) == []
    notes = " ".join(snippet(client, target(tools=False, max_model_len=4096)).notes)
    assert "tool calls" in notes
    assert "4096 tokens" in notes
