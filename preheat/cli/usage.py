"""A mistake on the command line, in the reader's words and not the parser's."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Sequence

from cyclopts import (
    CoercionError,
    CycloptsError,
    MissingArgumentError,
    RepeatArgumentError,
    UnknownCommandError,
    UnknownOptionError,
    UnusedCliTokensError,
)

from preheat.cli.options import STDIN_WORD
from preheat.errors import InputError
from preheat.spec.suggest import nearest

# Commands are short words, so they must be closer than other names to count as a slip of the fingers.
_TYPO = 0.75
# What other tools call a job, and the commands that do it here.
_SYNONYMS = {
    "delete del rm destroy undeploy uninstall forget": ("remove",),
    "down kill halt shutdown pause": ("stop",),
    "list ls ps show get info describe inspect health": ("status",),
    "restart reload relaunch": ("start --force",),
    "up run launch install create update upgrade redeploy scale": ("deploy",),
    "revert undo": ("rollback",),
    "clean cleanup gc purge": ("prune",),
    "diff preview": ("plan", "compare"),
    "check validate": ("doctor", "status --check"),
    "pull download fetch": ("prefetch",),
    "search catalog catalogue models": ("recipes",),
    "benchmark": ("bench",),
    "evaluate": ("eval",),
    "tail": ("logs --follow",),
    "events releases": ("history",),
    "watch monitor stats": ("top",),
    "cordon": ("node drain",),
    "uncordon undrain": ("node resume",),
    "ui": ("server start",),
    "help": ("--help",),
    "version": ("--version",),
}
_SYNONYMS_IN_A_FAMILY = {
    "add create new": ("keys add", "sources add", "cluster init"),
    "delete del rm remove": ("keys revoke", "sources remove", "node drain"),
    "list ls ps show get info status": ("keys list", "sources list", "gateway status"),
    "up restart reload": ("gateway start",),
    "down kill": ("gateway stop", "server stop"),
    "pull fetch upgrade": ("sources update",),
    "cordon": ("node drain",),
    "uncordon undrain": ("node resume",),
}
_KINDS: dict[object, str] = {int: "a whole number", float: "a number", bool: "true or false"}


def usage_error(error: CycloptsError, commands: Collection[str]) -> InputError:
    """`commands` are whole names, such as `deploy` and `keys add`."""
    chain = tuple(error.command_chain or ())
    if isinstance(error, UnknownCommandError):
        return _unknown_command(chain, (error.unused_tokens or [""])[0], commands)
    command = shlex.join(["preheat", *chain])
    if isinstance(error, MissingArgumentError) and _name(error) == "--cluster" and not error.keyword:
        hint = "Pass --cluster with a file, a saved name or `local`, or export PREHEAT_CLUSTER."
        return InputError("no cluster is named", hint=hint)
    return InputError(_message(error, command), hint=f"`{command} --help` lists what it takes.")


def meant(family: str, word: str, commands: Collection[str]) -> list[str]:
    """The commands that `word` may stand for, after `family` if there is one."""
    word = word.lower()
    own = {name.removeprefix(f"{family} "): name for name in commands if name.startswith(f"{family} ")}
    table = _SYNONYMS_IN_A_FAMILY if family else _SYNONYMS
    same = [name for words, names in table.items() if word in words.split() for name in names]
    if family:
        same = [name for name in same if name in own.values()]
    else:
        own = {name.partition(" ")[0]: name.partition(" ")[0] for name in commands}
        same = same or [name for name in commands if name.endswith(f" {word}") and word not in own]
    slip = nearest(word, own, _TYPO)
    return same or ([own[slip]] if slip else [])


def _unknown_command(chain: Sequence[str], word: str, commands: Collection[str]) -> InputError:
    family = " ".join(chain)
    command = shlex.join(["preheat", *chain])
    if word.startswith("-"):
        message = f"the command comes first, and {word.partition('=')[0]} after it"
    else:
        message = f"`{command}` has no command called {shlex.quote(word)}"
    if names := meant(family, word, commands):
        hint = "Did you mean " + " or ".join(f"`preheat {name}`" for name in names) + "?"
    elif family:
        own = (name.removeprefix(f"{family} ") for name in commands if name.startswith(f"{family} "))
        hint = f"Its commands: {', '.join(own)}."
    else:
        hint = "`preheat --help` lists the commands."
    return InputError(message, hint=hint)


def _message(error: CycloptsError, command: str) -> str:
    name = _name(error)
    if isinstance(error, UnusedCliTokensError):
        extra = ["-" if word == STDIN_WORD else word for word in error.unused_tokens or ()]
        return f"`{command}` has too many arguments: {shlex.join(extra)}"
    if isinstance(error, UnknownOptionError):
        return _unknown_option(error, command)
    if isinstance(error, MissingArgumentError):
        return f"{error.keyword} needs a value" if error.keyword else f"`{command}` needs {name}"
    if isinstance(error, RepeatArgumentError):
        return f"{error.token.keyword} may be given only once"
    if isinstance(error, CoercionError) and error.token and (kind := _KINDS.get(error.target_type)):
        return f"{error.token.keyword or name} should be {kind}, not {shlex.quote(error.token.value)}"
    # The parser's own words for a wrong choice, or a number out of range, are plain enough.
    said = str(error).replace(">= ", "at least ").replace("<= ", "at most ")
    return said[:1].lower() + said[1:]


def _unknown_option(error: UnknownOptionError, command: str) -> str:
    # What follows the `=` may be a secret.
    option = (error.token.keyword or error.token.value).partition("=")[0]
    names = [name for argument in error.argument_collection if argument.parse for name in argument.names]
    said = f"`{command}` has no option {option}"
    if (bare := option.lstrip("-").upper()) in names:
        return f"{said}; give {bare} by itself, after the command"
    options = [name.removeprefix("--") for name in names if name.startswith("--")]
    slip = nearest(option.lstrip("-"), options, _TYPO)
    return f"{said}; did you mean --{slip}?" if slip else said


def _name(error: CycloptsError) -> str:
    return error.argument.name if error.argument else ""
