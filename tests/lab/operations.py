"""A `preheat serve` in the lab, and what its Prefect server knows."""

import signal
import time
from datetime import UTC, datetime

import tomlkit

from preheat.server.runs import create_run
from tests.lab.harness.system import wait_until

QUICK = {"warmup": {"rounds": 0}, "benchmark": {"enabled": False}}
ENDED = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
FAILURES = {"Failed", "Refused", "RolledBack", "Crashed"}


class Runs:
    """The runs that began after this was made, on one cluster."""

    def __init__(self, server, cluster):
        self.server, self.cluster, self.since = server, cluster, datetime.now(UTC)

    def of(self, flow):
        wanted = {"name": {"like_": f" on {self.cluster}"}, "start_time": {"after_": self.since.isoformat()}}
        body = {"flows": {"name": {"any_": [flow]}}, "flow_runs": wanted, "sort": "START_TIME_ASC"}
        return self.server.request("POST", "/flow_runs/filter", body)

    def states(self, flow):
        return [run["state_name"] for run in self.of(flow)]

    def wait_for(self, flow, state, despite=None):
        """Gives up at the first run that fails, unless `despite` has its state."""

        def read():
            time.sleep(0.5)
            runs = self.of(flow)
            found = [run for run in runs if run["state_name"] == state]
            failed = [run["state"] for run in runs if run["state_name"] in FAILURES - {despite}]
            assert found or not failed, failed[0]["message"]
            return found

        return wait_until(read, f"{flow} to be {state}", 240)[0]

    def ended(self, run_id):
        def read():
            run = self.server.request("GET", f"/flow_runs/{run_id}")
            return run["state_type"] in ENDED and run

        return wait_until(read, "the run to end", 240)

    def deployment(self, name):
        return self.server.request("GET", f"/deployments/name/{name}")

    def start(self, deployment, **parameters):
        return create_run(self.server, self.deployment(deployment)["id"], parameters)


class Serve:
    def __init__(self, lab, path, env):
        self.lab, self.path, self.env, self.command = lab, path, env, None

    def using(self, config):
        """Start it, unless it runs with this file already."""
        text = tomlkit.dumps(config)
        if self.command is None or self.path.read_text() != text:
            self.stop()
            self.path.write_text(text)
            self.command = self.lab.spawn("serve", "--config", self.path, env=self.env).wait_for("Serving")
        return self.command

    def stop(self):
        command, self.command = self.command, None
        if command:
            command.process.send_signal(signal.SIGTERM)
            command.expect(0)
