"""A machine to replay: sysfs, /dev and /proc trees, and GPU tools that print saved output."""

import contextlib
import json
import os

import pytest

from preheat.nodes.fleet import Fleet
from preheat.spec.cluster import Cluster

_NVIDIA_SMI = """#!/bin/sh
case "$1" in
  *fabric*) file=fabric ;; *compute-apps*) file=apps ;; *=memory.used) file=used ;; *) file=gpus ;;
esac
cd "${0%/*}"
[ -e $file ] || { read -r why < complaint; echo "$why"; exit 9; }
while IFS= read -r line; do echo "$line"; done < $file
"""
_AMD_SMI = '#!/bin/sh\nwhile IFS= read -r line; do echo "$line"; done < "${0%/*}/$1"\n'
_LINK_LOCAL = "fe80:0000:0000:0000:4ebb:47ff:fe2c:0001"


class Machine:
    def __init__(self, folder, fleets):
        self.folder, self.root, self.bin, self._fleets = folder, folder / "root", folder / "bin", fleets

    def write(self, path, text, mode=0o644):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text + "\n" * bool(text))
        (self.root / path).chmod(mode)

    def fleet(self, nodes=1, **keys):
        entries = [
            {"name": f"n{n}", "host": "local", "fabric_ip": "127.0.0.1"}
            | {name: str(self.folder / f"n{n}" / name) for name in ("data_dir", "hf_home")}
            | keys.get("node", {})
            for n in range(1, nodes + 1)
        ]
        table = {"name": "test", "hardware": "cpu", "runtime": "process", "nodes": entries} | keys
        return self._fleets.enter_context(Fleet(Cluster.model_validate(table)))

    def nvidia(self, name="NVIDIA H200", count=8, total=143771, used=1, apps=(), clique=None):
        """`apps` holds the GPU's number, pid, MiB and name. A `count` of None is a broken driver."""
        answers = {
            "complaint": ["Failed to initialize NVML: Driver/library version mismatch"],
            "apps": [f"GPU-{gpu}, {pid}, {size}, {command}" for gpu, pid, size, command in apps],
        }
        if count is not None:
            answers["gpus"] = [f"GPU-{n}, {total}, {used}, 580.95.05, {name}" for n in range(count)]
            answers["used"] = [str(used)] * count
        if clique:
            answers["fabric"] = [f"GPU-{n}, {clique}" for n in range(count)]
        for file, lines in answers.items():
            self.write(self.bin / file, "\n".join(lines))
        if not (self.bin / "nvidia-smi").exists():
            self.write(self.bin / "nvidia-smi", _NVIDIA_SMI, 0o755)

    def amd(self, wrapped, processes=()):
        def size(megabytes):
            return {"value": megabytes, "unit": "MB"}

        idle = [{"process_info": "No running processes detected"}]
        busy = [
            {"process_info": {"name": name, "pid": pid, "memory_usage": {"vram_mem": size(held)}}}
            for pid, held, name in processes
        ]
        answers = {
            "static": {"asic": {"market_name": "AMD Instinct MI300X"}, "driver": {"version": "6.12.12"}},
            "metric": {"mem_usage": {"total_vram": size(196592), "used_vram": size(283)}},
            "process": {"process_list": busy or idle},
        }
        for file, entry in answers.items():
            gpus = [{"gpu": n, **entry} for n in range(8)]
            text = json.dumps({"gpu_data": gpus} if wrapped else gpus, indent=4)
            self.write(self.bin / file, f"WARNING: User is missing the following groups: [render]\n{text}")
        self.write(self.bin / "amd-smi", _AMD_SMI, 0o755)

    def hca(self, name, *, interface=None, ipv4_at=None, rate=200, state="4: ACTIVE"):
        """With an interface it is RoCE, and `ipv4_at` is the index of its RoCE v2 IPv4 entry."""
        port = f"sys/class/infiniband/{name}/ports/1"
        self.write("dev/infiniband/uverbs0", "")
        self.write(f"{port}/state", state)
        self.write(f"{port}/rate", f"{rate} Gb/sec (4X HDR)")
        self.write(f"{port}/link_layer", "Ethernet" if interface else "InfiniBand")
        table = {0: (_LINK_LOCAL, "IB/RoCE v1"), 1: (_LINK_LOCAL, "RoCE v2")}
        if ipv4_at:
            mapped = "0000:0000:0000:0000:0000:ffff:c000:020b"
            table |= {ipv4_at - 1: (mapped, "IB/RoCE v1"), ipv4_at: (mapped, "RoCE v2")}
        for index in range(12):
            self.write(f"{port}/gids/{index}", table.get(index, [":".join(["0000"] * 8)])[0])
            if index in table:
                self.write(f"{port}/gid_attrs/types/{index}", table[index][1])
                self.write(f"{port}/gid_attrs/ndevs/{index}", interface or "")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Only its own tools are on PATH, so a real GPU under the tests changes nothing."""
    monkeypatch.setenv("PATH", os.fspath(tmp_path / "bin"))
    with contextlib.ExitStack() as fleets:
        yield Machine(tmp_path, fleets)
