"""The `preheat` command. Each subcommand is imported only when it runs, so read-only ones start fast."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Sequence
from typing import Any

from cyclopts import App, CycloptsError, Group, Parameter

from preheat.cli import process
from preheat.cli.options import STDIN_WORD
from preheat.cli.output import print_error, print_json
from preheat.cli.usage import usage_error
from preheat.errors import PreheatError

_INTERRUPTED = 130
_READ_STDIN = ("import", "plan", "doctor", "prefetch", "deploy", "tune", "sources")
_COMMANDS = {
    "Deploy": {
        "demo": ("demo:demo", "Deploy a small model on this machine, ask it a question, and stop it."),
        "recipes": ("recipes:recipes", "Search the catalogue and your sources."),
        "plan": ("plan:plan", "Show what a deploy would run. Changes nothing."),
        "doctor": ("doctor:doctor", "Report every problem that would stop a deploy."),
        "prefetch": ("deploying:prefetch", "Put a recipe's weights and image on its nodes."),
        "deploy": ("deploying:deploy", "Put a recipe into service, or leave the previous release serving."),
        "apply": ("apply:apply", "Make the clusters match a serve file."),
        "tune": ("tune:tune", "Find a recipe's fastest flags, by trying them on your own nodes."),
    },
    "Operate": {
        "status": ("status:status", "Show each service, its load and its ranks."),
        "top": ("top:top", "Show the load on each service and node, live."),
        "logs": ("logs:logs", "Show the ranks' logs."),
        "history": ("history:history", "Show what has happened to a service."),
        "stop": ("lifecycle:stop", "Drain a service and stop it."),
        "start": ("lifecycle:start", "Start the recorded release, or settle an interrupted deploy."),
        "rollback": ("lifecycle:rollback", "Go back to the previous release, or to any earlier one."),
        "bench": ("bench:bench", "Benchmark a service, or any OpenAI-compatible URL."),
        "eval": ("evaluating:evaluate", "Check a service's answers against its reference."),
        "compare": ("compare:compare", "Show two releases or recipes side by side."),
    },
    "Retire": {
        "remove": ("remove:remove", "Stop a service and forget it."),
        "prune": ("prune:prune", "Free the disk of what no current or previous release needs."),
        "node drain": ("node:drain", "Move the services off a node, and keep new ones away."),
        "node resume": ("node:resume", "Let a drained node take services again."),
    },
    "Gateway": {
        "gateway start": ("gateway:start", "Start the gateway, or apply its changed settings."),
        "gateway stop": ("gateway:stop", "Let its requests finish, and stop it."),
        "gateway status": ("gateway:status", "Show its URL, its models and their requests."),
        "keys add": ("keys:add", "Make a key for a client, and print it once."),
        "keys list": ("keys:list_names", "List the keys' names."),
        "keys revoke": ("keys:revoke", "Refuse a key from now on."),
        "connect": ("connect:connect", "Print the settings that a client needs."),
    },
    "Set up": {
        "import": ("importing:import_recipes", "Turn a command, or another tool's file, into recipes."),
        "sources add": ("sources:add", "Fetch a git repository of recipes."),
        "sources list": ("sources:list_sources", "List your sources, and the well-known ones."),
        "sources update": ("sources:update", "Fetch their newest commits."),
        "sources remove": ("sources:remove", "Forget a source."),
        "sources approve": ("approving:approve_recipes", "Read a recipe's mods, and agree to run them."),
        "cluster init": ("cluster_init:init", "Write a cluster file from what the hosts report."),
        "cluster save": ("cluster_save:save", "Store a cluster file as a Prefect block."),
        "server start": ("server:start", "Start the background Prefect server and UI."),
        "server stop": ("server:stop", "Stop that server."),
        "serve": ("serve:serve", "Run the server, schedules, triggers and the webhook."),
        "completion": ("completion:completion", "Print a completion script for bash, zsh or fish."),
    },
}
_FAMILIES = {
    "gateway": "The one URL for every model.",
    "keys": "The keys that the gateway takes.",
    "node": "Take a node out of service, or put it back.",
    "sources": "Git repositories of recipes.",
    "cluster": "Write or store a cluster file.",
    "server": "The background Prefect server and UI.",
}


def _version() -> str:
    from importlib.metadata import version

    return version("preheat")


def build_app() -> App:
    app = App(
        name="preheat",
        help="Put large language models into service on bare-metal GPU machines.",
        version=_version,
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for title, commands in _COMMANDS.items():
        group = Group.create_ordered(title)
        for order, (name, (place, summary)) in enumerate(commands.items()):
            family, _, last = name.rpartition(" ")
            if family and family not in app:
                app.command(App(name=family, help=_FAMILIES[family], group=group, sort_key=order))
            placing: dict[str, Any] = {} if family else {"group": group, "sort_key": order}
            (app[family] if family else app).command(
                f"preheat.cli.{place}", name=last, help=summary, **placing
            )
    return app


def run(words: Sequence[str]) -> int:
    try:
        result = build_app()(_with_stdin_named(words), exit_on_error=False, print_error=False)
    except CycloptsError as error:
        return _fail(usage_error(error, [name for group in _COMMANDS.values() for name in group]), words)
    except PreheatError as error:
        return _fail(error, words)
    except KeyboardInterrupt:
        _fail(PreheatError("interrupted"), words)
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return result if isinstance(result, int) else 0


def _with_stdin_named(words: Sequence[str]) -> list[str]:
    """The parser takes `-` for an option, and if it allowed that it would take a misspelt one for a file."""
    reads = bool(words) and words[0] in _READ_STDIN
    return [STDIN_WORD if reads and word == "-" else word for word in words]


def main() -> None:
    process.start_quickly("".join(sys.argv[1:2]))
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    process.run_and_exit(lambda: run(sys.argv[1:]))


def _fail(error: PreheatError, words: Sequence[str]) -> int:
    print_error(error.message, node=error.node, hint=error.hint, log=error.log)
    if "--json" in words:
        from preheat.rollout.outcome import Outcome

        print_json(Outcome.of_error(error).model_dump(mode="json"))
    return error.exit_code
