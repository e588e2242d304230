"""What a mistake on the command line is told."""

import shlex

import pytest

from preheat.cli.main import run


@pytest.fixture
def told(capsys, monkeypatch):
    monkeypatch.delenv("PREHEAT_CLUSTER", raising=False)

    def tell(line):
        assert run(shlex.split(line)) == 2
        return capsys.readouterr().err

    return tell


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        *((f"{word} chat", "remove") for word in ("delete", "rm", "undeploy")),
        *((word, "status") for word in ("list", "ps", "staus", "STATUS")),
        ("restart chat", "start --force"),
        ("deplyo chat", "deploy"),
        ("drain gpu1", "node drain"),
        ("init gpu1", "cluster init"),
        ("key add ana", "keys"),
        ("help", "--help"),
        ("keys rm ana", "keys revoke"),
        ("keys ad ana", "keys add"),
        ("gateway restart", "gateway start"),
        ("node uncordon gpu1", "node resume"),
    ],
)
def test_another_tools_word_or_a_typo_leads_to_the_command_that_does_the_job(told, line, meant):
    assert f"Did you mean `preheat {meant}`?" in told(line)


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("frobnicate", "`preheat --help` lists the commands."),
        ("model", "`preheat --help` lists the commands."),
        ("server status", "Its commands: start, stop."),
        ("node list", "Its commands: drain, resume."),
    ],
)
def test_a_word_that_is_like_no_command_gets_no_guess(told, line, hint):
    assert hint in told(line)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("stop a b 'c d' -c local", "`preheat stop` has too many arguments: b 'c d'"),
        ("deploy a - -c local", "`preheat deploy` has too many arguments: -"),
        ("stop -c local", "`preheat stop` needs SERVICE"),
        ("logs a", "no cluster is named"),
        ("logs a --cluster", "--cluster needs a value"),
        ("logs a --tail x -c local", "--tail should be a whole number, not x"),
        ("logs a --tail=-3 -c local", 'invalid value "-3" for --tail. Must be at least 0.'),
        ("logs a -c local -c b", "-c may be given only once"),
        ("logs a --folow -c local", "`preheat logs` has no option --folow; did you mean --follow?"),
        ("logs a --api-key=hidden -c local", "`preheat logs` has no option --api-key"),
        ("tune a --budget 3 -c local", "`preheat tune` has no option --budget"),
        (
            "logs --service a",
            "`preheat logs` has no option --service; give SERVICE by itself, after the command",
        ),
        ("--cluster local status", "the command comes first, and --cluster after it"),
    ],
)
def test_a_wrong_argument_is_named_in_plain_words(told, line, said):
    assert told(line).splitlines()[0] == f"error: {said}"


def test_the_hint_names_the_command_whose_help_to_read(told):
    assert "`preheat keys add --help`" in told("keys add a b -c local")
