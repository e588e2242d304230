"""Time from a push to the lab's registry until the watch runs, and what an idle `preheat serve` costs.

Run as root from the repository: python -m benchmarks.trigger_latency
"""

import json
import os
import statistics
import time
from datetime import UTC, datetime
from pathlib import Path

from preheat.server.background import server_folder, start_server, stop_server
from tests.lab.harness import Lab
from tests.lab.operations import QUICK, Runs, Serve
from tests.standin import free_port

PUSHES = 5
IDLE_S = 30
TOKEN = "the-token-of-the-benchmark"


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure(lab, server):
    port = free_port()
    registry = lab.add_registry(notify=f"http://127.0.0.1:{port}/hooks?token={TOKEN}")

    def push(version):
        return lab.image("nightly:latest", env={"STANDIN_VERSION": str(version)}, registry=registry)

    service = {"recipe": str(lab.recipe(push(0), **QUICK)), "cluster": str(lab.cluster())}
    config = {"webhook": {"port": port}, "services": [service | {"watch": "24h", "supervise": False}]}
    serve, runs = Serve(lab, lab.folder / "serve.toml", {"PREHEAT_WEBHOOK_TOKEN": TOKEN}), Runs(server, "lab")
    pids = [
        serve.using(config).process.pid,
        json.loads((server_folder() / "process.json").read_text())["pid"],
    ]
    runs.wait_for("supervise", "Deployed")

    waits = []
    for version in range(1, PUSHES + 1):
        runs, pushed = Runs(server, "lab"), datetime.now(UTC)
        push(version)
        began = datetime.fromisoformat(runs.wait_for("watch", "Deployed")["start_time"])
        waits.append((began - pushed).total_seconds())
    print(f"push to running: median {statistics.median(waits):.1f} s, longest {max(waits):.1f} s")

    time.sleep(5)
    before = sum(map(cpu_seconds, pids))
    time.sleep(IDLE_S)
    print(f"idle, serve and server together: {(sum(map(cpu_seconds, pids)) - before) / IDLE_S:.1%} of a core")
    serve.stop()


if __name__ == "__main__":
    with Lab() as lab:
        os.environ.update(PREHEAT_HOME=str(lab.folder / "controller"), PREHEAT_SERVER_PORT="0")
        try:
            measure(lab, start_server(print))
        finally:
            stop_server()
