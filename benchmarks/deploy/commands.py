"""Commands against a service that is already there, beside the same commands of an earlier release."""

import compileall
import contextlib
import resource
import statistics
import subprocess
import time
from pathlib import Path

import tomlkit

import preheat
from benchmarks.deploy.rig import MODEL, Rig

BASELINE = "0a2a1ea"
_NODES = 4
_REPEATS = 9


class Controller:
    """One release of preheat, with a Prefect server and a service of its own."""

    def __init__(self, rig, recipe, cluster):
        self.rig, self._cluster = rig, cluster
        self.commands = {
            "unchanged": ("deploy", recipe, "--json"),
            "plan": ("plan", recipe, "--offline"),
            "status": ("status",),
        }
        self.run("unchanged")
        outcome = self.run("unchanged").json["outcome"]
        if outcome != "unchanged":
            raise RuntimeError(f"the second deploy ended as {outcome}, so it had something to change")

    def run(self, name):
        return self.rig.preheat(*self.commands[name], "--cluster", self._cluster)

    def timed(self, name):
        """Seconds from the command's start to its exit, and its own CPU seconds."""
        cpu, began = _cpu_of_children(), time.monotonic()
        command = self.rig.lab.spawn(*self.commands[name], "--cluster", self._cluster, env=self.rig.env)
        # With a timeout, `wait` polls, and would round the time up by as much as 50 ms.
        command.process.wait()
        took = time.monotonic() - began, _cpu_of_children() - cpu
        command.expect(0)
        return took


def commands(rig):
    """A deploy with nothing to change, `plan --offline` and `status`, on 4 nodes, against 0a2a1ea."""
    with controllers(rig) as releases:
        return {name: _in_turns(releases, name) for name in releases["now"].commands}


@contextlib.contextmanager
def controllers(rig):
    lab = rig.lab
    rig.reset(2 * _NODES)
    recipe = lab.recipe(rig.publish(30).image, nodes=_NODES, model=MODEL)
    compileall.compile_dir(Path(preheat.__file__).parent, quiet=1)
    releases = {"now": Controller(rig, recipe, lab.cluster(_NODES))}
    if not (source := _baseline_source(lab.folder / BASELINE)):
        print(f"(this checkout's history does not reach {BASELINE}, so nothing is compared)", end=" ")
        yield releases
        return
    earlier = Rig(lab, rig.scale)
    earlier.env = rig.env | {"PREHEAT_HOME": str(lab.folder / "baseline"), "PYTHONPATH": str(source)}
    earlier.preheat("server", "start")
    try:
        yield releases | {"baseline": Controller(earlier, recipe, _other_nodes(lab))}
    finally:
        earlier.preheat("server", "stop")


def _baseline_source(folder):
    """It runs on this environment's libraries, so only preheat's own code differs."""
    archive = subprocess.run(
        ["git", "-C", Path(__file__).parents[2], "archive", BASELINE], capture_output=True
    )
    if archive.returncode:
        return None
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    compileall.compile_dir(folder, quiet=1)
    return folder


def _other_nodes(lab):
    file = lab.cluster(2 * _NODES)
    cluster = tomlkit.parse(file.read_text()).unwrap()
    file.write_text(tomlkit.dumps(cluster | {"nodes": cluster["nodes"][_NODES:]}))
    return file


def _in_turns(releases, name):
    runs = {release: [] for release in releases}
    for _ in range(_REPEATS):
        for release, controller in releases.items():
            # A server is still writing the last run's events, which is no cost of the next command.
            time.sleep(1.5 if name == "unchanged" else 0)
            runs[release].append(controller.timed(name))
    figures = _summary(runs["now"])
    if "baseline" in runs:
        baseline = _summary(runs["baseline"])
        figures |= {"baseline": baseline, "ratio": round(figures["median_s"] / baseline["median_s"], 2)}
    return figures


def _summary(runs):
    seconds, cpu = zip(*runs, strict=True)
    return {
        "median_s": round(statistics.median(seconds), 3),
        "cpu_s": round(statistics.median(cpu), 3),
        "runs_s": [round(each, 2) for each in seconds],
    }


def _cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
