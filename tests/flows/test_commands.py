"""The command line, as a process."""

import json
import os
import subprocess
import sys

import pytest

from preheat.cli.main import build_app, run


def test_deploy_prints_one_document_and_read_only_commands_never_import_prefect(site):
    done = site.preheat("deploy", site.recipe(log_line="[bold]\x1b[2Jodd[/]"), "--json")
    assert done.returncode == 0, done.stderr
    assert {"outcome", "endpoint", "image_digest", "stages", "downtime_s", "error"} <= set(
        json.loads(done.stdout)
    )
    assert json.loads(done.stdout)["run_url"] in done.stderr

    commands = {"status": [], "history": ["svc"], "logs": ["svc", "--rank", "1"], "prune": []}
    said = {name: site.preheat(name, *words, PYTHONPROFILEIMPORTTIME="1") for name, words in commands.items()}
    for name, result in said.items():
        assert result.returncode == 0, result.stderr
        assert "prefect" not in result.stderr, name
    assert "svc  serving" in said["status"].stdout
    assert "deployed" in said["history"].stdout
    assert "[bold]odd[/]" in said["logs"].stdout

    with subprocess.Popen(
        site.command("logs", "svc", "--follow"), stdout=subprocess.PIPE, text=True
    ) as follower:
        assert follower.stdout.readline().startswith("[")
        assert site.preheat("stop", "svc").returncode == 0
        assert follower.wait(60) == 0
    assert json.loads(site.preheat("status", "--json").stdout)["services"][0]["state"] == "stopped"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["deploy", "demo"], "--cluster"),
        (["deploy", "dmeo", "--cluster", "local"], "Did you mean demo?"),
        (["deploy", "demo", "--cluster", "nowhere.toml"], "no such cluster file"),
        (["logs", "nothing", "--cluster", "local"], "no service named nothing"),
        (["frobnicate"], "frobnicate"),
    ],
)
def test_a_mistake_exits_with_2_and_a_document_before_any_server_starts(words, said, tmp_path):
    env = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT")} | {
        "PREHEAT_HOME": str(tmp_path)
    }
    argv = [sys.executable, "-m", "preheat", *words, "--json"]
    result = subprocess.run(argv, capture_output=True, text=True, env=env)

    assert result.returncode == 2
    assert said in result.stderr
    assert json.loads(result.stdout)["outcome"] == "refused"
    assert not (tmp_path / "server" / "password").exists()


def test_every_command_has_help(capsys):
    names = [name for name in build_app() if not name.startswith("-")]
    for name in names:
        assert run([name, "--help"]) == 0
        assert f"preheat {name}" in capsys.readouterr().out
    assert {"demo", "deploy", "import", "serve"} <= set(names)


def test_bash_completes_commands_and_options(capsys):
    assert run(["completion", "bash"]) == 0
    ask = """
        complete_line() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); COMP_LINE="$*"; COMP_POINT=${#COMP_LINE}
                          _preheat; echo "${COMPREPLY[@]}"; }
        complete_line preheat roll; complete_line preheat deploy --upd
        complete_line preheat keys rev; complete_line preheat connect --client cla
    """
    result = subprocess.run(["bash"], input=capsys.readouterr().out + ask, capture_output=True, text=True)
    assert result.stdout.split() == ["rollback", "--update-model", "revoke", "claude-code"]


def test_a_deploy_rolls_back_after_the_prefect_server_has_gone(site, relay):
    assert site.preheat("deploy", site.recipe(version="old")).returncode == 0
    recipe = site.recipe(fault="exit", fault_after_s=2)
    env = os.environ | {"PREFECT_API_URL": relay.api_url, "PREFECT_CLIENT_MAX_RETRIES": "0"}
    with subprocess.Popen(
        site.command("deploy", recipe), stderr=subprocess.PIPE, text=True, env=env
    ) as process:
        for line in process.stderr:
            if "stop: done" in line:
                break
        relay.cut()
        said = process.stderr.read()

    assert process.returncode == 1, said
    assert "svc is rolled back" in said
    assert "Traceback" not in said
    assert site.serving()["version"] == "old"
