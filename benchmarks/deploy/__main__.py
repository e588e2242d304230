"""Measure deploys in the lab and the gateway on loopback, and print each figure beside its target."""

import argparse
import functools
import json
import os
import platform
import signal
import sys
import time
from pathlib import Path

from benchmarks.deploy import chart, cold, commands, copying, download, preload, rest, sparkrun, targets, warm
from benchmarks.deploy.rig import Rig
from benchmarks.gateway.case import gateway, side_by_side
from tests.lab.harness import missing

_CASES = {
    case.__name__: case
    for case in (
        *(cold.cold, sparkrun.sparkrun, cold.nodes, download.download, copying.copy, copying.scale),
        *(commands.commands, warm.downtime, preload.preload, warm.vllm, rest.rest, gateway),
    )
}


def _arguments():
    cases = "\n".join(f"  {name:<10}{case.__doc__}" for name, case in _CASES.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks.deploy",
        description=__doc__,
        epilog=f"cases:\n{cases}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help="default: all")
    parser.add_argument("--scale", type=float, default=1, help="multiply every size, for a quick look")
    parser.add_argument(
        "--out", type=Path, default=Path("dist/bench"), help="where the results and the chart go"
    )
    parser.add_argument("--sparkrun-mode", choices=sparkrun.MODES, help="skip the trial of sparkrun's modes")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(_CASES):
        parser.error(f"there is no case called {min(unknown)}; choose from {', '.join(_CASES)}")
    return arguments


def _machine():
    names = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    cpu = names[0].partition(": ")[2] if names else platform.machine()
    return {"cpu": cpu, "cores": os.cpu_count(), "python": platform.python_version()}


def _run(name, scale):
    if name == "gateway":
        return gateway(scale)
    # A lab of its own, so that no case pays for the idle nodes of another.
    with Rig.assembled(scale) as rig:
        return _CASES[name](rig)


def main():
    arguments = _arguments()
    chosen = arguments.cases or list(_CASES)
    if set(chosen) != {"gateway"} and (reason := missing()):
        sys.exit(f"{reason}\n`make bench ARGS=gateway` needs no lab.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if mode := arguments.sparkrun_mode:
        _CASES["sparkrun"] = functools.partial(sparkrun.sparkrun, modes=(mode,))
    arguments.out.mkdir(parents=True, exist_ok=True)
    file = arguments.out / "results.json"
    results = json.loads(file.read_text()) if file.exists() else {}
    for name in chosen:
        print(f"{name} ...", end=" ", flush=True)
        began = time.monotonic()
        results[name] = _run(name, arguments.scale) | {"scale": arguments.scale, "machine": _machine()}
        file.write_text("{\n" + ",\n".join(f'"{k}": {json.dumps(v)}' for k, v in results.items()) + "\n}\n")
        print(f"{time.monotonic() - began:.0f} s", flush=True)
    if "cold" in results:
        chart.draw(results, arguments.out / "timeline.svg")
    if "gateway" in chosen:
        print("", *side_by_side(results["gateway"]), sep="\n")
    print("", *targets.table(results), f"\nResults are in {arguments.out}", sep="\n")


if __name__ == "__main__":
    main()
