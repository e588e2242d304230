"""Feeds every rank's command to the real parsers. Fails if one turns down or misreads what preheat wrote."""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from preheat.cli.output import printable
from preheat.spec.flags import Flags, flag_name
from tests.parsers.commands import all_commands
from tests.parsers.environment import parser_python

_QUIET = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_LOGGING_LEVEL": "ERROR",
}


def judged(python, parser, commands):
    with tempfile.TemporaryDirectory() as folder:
        jobs, results = Path(folder, "jobs.json"), Path(folder, "results.json")
        jobs.write_text(json.dumps([[flag.words for flag in command.flags] for command in commands]))
        probe = [python, "-P", Path(__file__).with_name("probe.py"), parser, jobs, results]
        ran = subprocess.run(probe, env=os.environ | _QUIET, capture_output=True, text=True)
        if ran.returncode:
            sys.exit(f"{parser}'s parser did not run:\n{ran.stderr}")
        for line in dict.fromkeys((ran.stdout + ran.stderr).splitlines()):
            if "deprecated" in line:
                print(f"{parser} warns: {printable(line)}")
        return json.loads(results.read_text())


def faults_in(command, verdict):
    if "error" in verdict:
        yield verdict["error"]
        return
    doubtful = [
        *((flag[0], why) for flag, why in verdict["rejected"]),
        *((f, "") for f in verdict["abbreviated"]),
    ]
    for spelling, why in doubtful:
        if flag_name(spelling.partition("=")[0]) not in command.authored:
            yield f"{spelling}, which preheat adds: {why or 'taken as the start of another flag'}"
    for key, value in command.expected.items():
        if verdict["parsed"].get(key) != value:
            yield f"{key} is read as {verdict['parsed'].get(key)}, not {value}"


def foreign_flags(verdict):
    for words, why in verdict["rejected"]:
        flag = Flags.parse(words).items[0]
        yield (flag.spelling, "unknown") if why.startswith("unrecognized") else (" ".join(words), why[:110])
    for spelling in verdict["abbreviated"]:
        yield spelling, "taken as the start of another flag"


def main():
    python, recipes, faults = parser_python(), Counter(), []
    commands = list(all_commands(recipes))
    for source, count in recipes.items():
        print(f"{source}: {count} recipes, {sum(each.source == source for each in commands)} commands")
    for parser in ("sglang", "sglang-router", "vllm"):
        own = [command for command in commands if command.parser == parser]
        result, foreign = judged(python, parser, own), defaultdict(set)
        for command, verdict in zip(own, result["verdicts"], strict=True):
            faults += [f"{command.recipe}: {fault}" for fault in faults_in(command, verdict)]
            for flag, why in foreign_flags(verdict):
                foreign[command.source, flag, why].add(command.recipe)
        print(f"\n{parser} {result['version']}: {len(own)} commands; flags of recipes that it does not take:")
        for (source, flag, why), users in sorted(foreign.items()):
            print(f"  {flag} ({why}): {len(users)} of the {source}, such as {min(users)}")
        if not foreign:
            print("  none")
    print("", *dict.fromkeys(faults), f"{len(set(faults))} faults in what preheat generates", sep="\n")
    return 1 if faults else 0


sys.exit(main())
