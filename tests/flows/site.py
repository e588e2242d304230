"""Two local nodes and a recipe for the stand-in, which runs on them as a process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import tomlkit

from preheat.nodes.fleet import Fleet
from preheat.rollout.outcome import RunFailed
from preheat.spec.sources import load_cluster
from preheat.state.survey import survey
from tests import standin


def local_cluster(folder, count=2):
    """Writes a cluster file."""
    nodes = [
        {
            "name": f"n{number}",
            "host": "local",
            "fabric_ip": "127.0.0.1",
            "data_dir": str(folder / f"n{number}" / "data"),
            "hf_home": str(folder / f"n{number}" / "hub"),
        }
        for number in range(1, count + 1)
    ]
    path = folder / "here.toml"
    path.write_text(tomlkit.dumps({"hardware": "cpu", "runtime": "process", "nodes": nodes}))
    return path


def failure_of(flow, *arguments, **options):
    with pytest.raises(RunFailed) as raised:
        flow(*arguments, **options)
    return raised.value.outcome


class Site:
    def __init__(self, folder):
        self.folder = folder
        self.cluster = local_cluster(folder)
        self.port, self._rendezvous = standin.free_port(), standin.free_port()

    def recipe(self, name="svc", boot=None, **faults):
        table = {
            "engine": "vllm",
            "model": "lab/tiny",
            "entrypoint": standin.entrypoint(),
            "required_nodes": 2,
            "tensor_parallel_size": 2,
            "host": "127.0.0.1",
            "port": self.port,
            "args": ["--master-port", str(self._rendezvous)],
            "env": {f"STANDIN_{key.upper()}": value for key, value in faults.items()},
            "boot": {"backoff": 0, **(boot or {})},
            "warmup": {"rounds": 0},
            "benchmark": {"enabled": False},
        }
        path = self.folder / f"{name}.toml"
        path.write_text(tomlkit.dumps(table))
        return path

    def serving(self):
        """The stand-in's own account of itself, or None."""
        try:
            return standin.describe(f"http://127.0.0.1:{self.port}")
        except OSError:
            return None

    def fleet(self):
        return Fleet(load_cluster(self.cluster))

    def survey(self):
        with self.fleet() as fleet:
            return survey(fleet)

    def command(self, *words):
        return [
            str(Path(sys.executable).with_name("preheat")),
            *map(str, words),
            "--cluster",
            str(self.cluster),
        ]

    def preheat(self, *words, **env):
        return subprocess.run(self.command(*words), capture_output=True, text=True, env=os.environ | env)
