"""What `preheat serve` costs while all is well, and how soon it acts when that ends."""

import contextlib
import json
import os
import signal
import sqlite3
import statistics
import time
from datetime import UTC, datetime
from pathlib import Path

import tomlkit

from preheat.server.api import Server
from preheat.server.settings import RUNS_KEPT_DAYS
from tests.lab.harness import gateway
from tests.lab.harness.system import wait_until
from tests.lab.operations import ENDED, Runs

_NODES = 4
_SERVICES = 20
_SECONDS = 120
_SAMPLES = 12
_KILLS = 3
_ROUNDS = 5
_QUICK = {"warmup": {"rounds": 0}, "quality": {"enabled": False}, "benchmark": {"enabled": False}}
_SERVICES_FOR_A_YEAR = 10
_EVENTS_KEPT_DAYS = 7
_DAY_S = 86400


def _family(pid):
    """A process and all that descend from it."""
    children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
    return [pid, *(each for child in children.split() for each in _family(int(child)))]


def _usage(pid):
    """CPU seconds, with those of the children that have ended, and resident MB."""
    while True:
        with contextlib.suppress(OSError):
            stats = [
                Path(f"/proc/{each}/stat").read_text().rpartition(")")[2].split() for each in _family(pid)
            ]
            ticks, pages = (
                sum(int(n) for s in stats for n in s[part]) for part in (slice(11, 15), slice(21, 22))
            )
            return ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE") / 1e6
        if not Path(f"/proc/{pid}").exists():
            raise RuntimeError(f"process {pid} has ended")


class _Controller:
    def __init__(self, rig):
        self.folder = Path(rig.env["PREHEAT_HOME"]) / "server"
        process = json.loads((self.folder / "process.json").read_text())
        url, password = f"http://127.0.0.1:{process['port']}", (self.folder / "password").read_text().strip()
        self.pid, self.server = process["pid"], Server(f"{url}/api", url, auth_string=password)

    def stored(self):
        """The bytes in use by the events and by the runs, with their indexes, and the size of their pages."""
        # Left out: what automations hold for a minute, and the one copy of each key's latest artifact.
        query = (
            "select tbl_name like 'event%', sum(pgsize - unused), sum(pgsize) "
            "from dbstat join sqlite_schema using (name) "
            "where tbl_name not like 'automation%' and tbl_name != 'artifact_collection' group by 1"
        )
        with contextlib.closing(sqlite3.connect(f"file:{self.folder}/prefect.db?mode=ro", uri=True)) as db:
            return {"events" if is_events else "runs": sizes for is_events, *sizes in db.execute(query)}

    def count(self, *states):
        return self.server.request(
            "POST", "/flow_runs/count", {"flow_runs": {"state": {"type": {"any_": states}}}}
        )

    def settle(self):
        """Until no run is at work. Their last logs and events are written as their processes end."""
        wait_until(lambda: not self.count("PENDING", "RUNNING"), "the runs to end", 300)
        time.sleep(8)


def _growth(before, after, count):
    """On disk. Pages come too seldom to count, so it is the bytes, at the rate that pages are filled."""
    return {
        name: round(max(used - before[name][0], 0) * pages / used / count)
        for name, (used, pages) in after.items()
    }


def _recipe(lab, image, service, **keys):
    return lab.recipe(image, service=service, nodes=1, args=["--served-model-name", service], **keys)


def _entries(rig, count):
    """Of the serve file, with the default periods. The services share their nodes, behind a gateway."""
    lab = rig.lab
    rig.reset(_NODES)
    cluster, image = (
        lab.cluster(_NODES, share_nodes=True, gpus_per_node=-(-count // _NODES), gateway=gateway.table(lab)),
        lab.image(),
    )
    recipes = [_recipe(lab, image, f"s{number}", **_QUICK) for number in range(count)]
    return [{"recipe": str(recipe), "cluster": str(cluster), "watch": True} for recipe in recipes]


def _at_rest(controller, serve, seconds):
    pids = {"serve": serve.process.pid, "server": controller.pid}
    stored, ended, began = controller.stored(), controller.count(*ENDED), time.monotonic()
    samples = [{name: _usage(pid) for name, pid in pids.items()}]
    for _ in range(_SAMPLES):
        time.sleep(seconds / _SAMPLES)
        samples.append({name: _usage(pid) for name, pid in pids.items()})
    took = time.monotonic() - began
    cpu = {name: round(100 * (samples[-1][name][0] - samples[0][name][0]) / took, 1) for name in pids}
    memory = [round(sum(mb for _, mb in each.values()), 1) for each in samples]
    return {
        "seconds": round(took),
        "cpu_percent": round(sum(cpu.values()), 1),
        "cpu_percent_of": cpu,
        "memory_mb": memory,
        # By half time, each service has had a check since the last run.
        "memory_growth": round(memory[-1] / memory[_SAMPLES // 2], 3),
        "runs": controller.count(*ENDED) - ended,
        "bytes_a_day": _growth(stored, controller.stored(), took / _DAY_S),
    }


def _ranks_on(node):
    return [each for each in node.containers() if "preheat.service" in each.labels]


def _services_on(node):
    return [each.labels["preheat.service"] for each in _ranks_on(node)]


def _heal_beside_a_silent_node(rig, controller, service):
    """The last node's link drops every packet, and its own services have been found unreachable."""
    link, runs = rig.lab.nodes[-1].management, Runs(controller.server, "lab")
    lost = len(_services_on(rig.lab.nodes[-1]))
    link.cut()
    wait_until(lambda: time.sleep(1) or runs.states("supervise").count("Unreachable") >= lost, "alerts", 300)
    try:
        return _heal(rig, controller, service)
    finally:
        link.reset()


def _heal(rig, controller, service):
    """Seconds from SIGKILL to the start of `supervise`, and of the `start` that it calls."""
    [rank] = [c for n in rig.lab.nodes for c in _ranks_on(n) if c.labels["preheat.service"] == service]
    runs, killed = Runs(controller.server, "lab"), datetime.now(UTC)
    rank.kill()
    healed = runs.wait_for("supervise", "Healed")
    began = {"supervise": healed["start_time"], "start": runs.of("start")[0]["start_time"]}
    return {
        name: round((datetime.fromisoformat(at) - killed).total_seconds(), 1) for name, at in began.items()
    }


def _year_gb(idle, count, a_round, a_deploy):
    """Each service has its two daily rounds and, as if it followed a nightly image, a deploy a day."""
    daily = {name: idle[name] / count + 2 * a_round[name] + a_deploy[name] for name in idle}
    kept = daily["runs"] * min(RUNS_KEPT_DAYS, 365) + daily["events"] * _EVENTS_KEPT_DAYS
    return round(_SERVICES_FOR_A_YEAR * kept / 1e9, 3)


def _healthy_rounds(controller):
    controller.settle()
    runs, before = Runs(controller.server, "lab"), controller.stored()
    for run in [runs.start(f"supervise/s{number}@lab") for number in range(_ROUNDS)]:
        runs.ended(run)
    controller.settle()
    return _growth(before, controller.stored(), _ROUNDS)


def _a_real_deploy(rig, controller, service):
    """With the default gates, and started by `serve`, so with all of its logs and artifacts."""
    runs, before = Runs(controller.server, "lab"), controller.stored()
    recipe = _recipe(rig.lab, rig.lab.image("standin:2"), service)
    ended = runs.ended(runs.start(f"deploy/{service}@lab", recipe=str(recipe)))
    if ended["state_name"] != "Deployed":
        raise RuntimeError(ended["state"]["message"])
    controller.settle()
    return _growth(before, controller.stored(), 1)


def rest(rig):
    """`serve` with 20 healthy services on 4 nodes: CPU, memory, the database, and the time to a heal."""
    count, controller = max(2 * _NODES, round(_SERVICES * min(rig.scale, 1))), _Controller(rig)
    file = rig.lab.folder / "serve.toml"
    file.write_text(tomlkit.dumps({"services": _entries(rig, count)}))
    runs = Runs(controller.server, "lab")
    serve = rig.lab.spawn("serve", "--config", file, env=rig.env).wait_for("Serving", 300)
    wait_until(lambda: time.sleep(2) or runs.states("deploy").count("Deployed") >= count, "the deploys", 900)
    a_round = _healthy_rounds(controller)
    idle = _at_rest(controller, serve, _SECONDS * rig.scale)
    *killed, last = [service for node in rig.lab.nodes[:-1] for service in _services_on(node)][: _KILLS + 1]
    heals = [_heal(rig, controller, service) for service in killed]
    controller.settle()
    a_deploy = _a_real_deploy(rig, controller, killed[0])
    beside = _heal_beside_a_silent_node(rig, controller, last)
    serve.process.send_signal(signal.SIGTERM)
    serve.expect(0)
    waits = [each["start"] for each in heals]
    return idle | {
        "services": count,
        "heal": {"median_s": statistics.median(waits), "longest_s": max(waits), "runs_s": heals},
        "heal_beside_a_silent_node_s": beside,
        "bytes_a_round": a_round,
        "bytes_a_deploy": a_deploy,
        "year_gb": _year_gb(idle["bytes_a_day"], count, a_round, a_deploy),
    }
