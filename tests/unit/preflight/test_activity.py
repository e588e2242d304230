"""How hard the GPUs work, from what their tools print."""

import json

import pytest

from preheat.errors import PreheatError
from preheat.nodes.activity import GpuUse, gpu_use
from preheat.state.status import status_with_load

MIB = 1 << 20


def test_nvidia_smi_gives_each_gpus_use_and_none_for_what_it_does_not_know(machine):
    machine.nvidia()
    machine.write(machine.bin / "gpus", "97, 70000, 81559, 64, 612.35\n3, [N/A], [N/A], 41, [Not Supported]")
    assert gpu_use(machine.fleet(hardware="h100").node("n1")) == (
        GpuUse(
            index=0,
            busy=0.97,
            memory_used_bytes=70000 * MIB,
            memory_bytes=81559 * MIB,
            temperature_c=64,
            power_w=612.35,
        ),
        GpuUse(index=1, busy=0.03, temperature_c=41),
    )


def test_amd_smi_gives_the_same(machine):
    def told(value, unit):
        return {"value": value, "unit": unit}

    working = {
        "usage": {"gfx_activity": told(87, "%")},
        "mem_usage": {"total_vram": told(196592, "MB"), "used_vram": told(283, "MB")},
        "temperature": {"edge": "N/A", "hotspot": told(48, "C")},
        "power": {"socket_power": told(498, "W")},
    }
    machine.amd(wrapped=True)
    machine.write(machine.bin / "metric", json.dumps({"gpu_data": [working, {"usage": "N/A"}]}))
    assert gpu_use(machine.fleet(hardware="amd").node("n1")) == (
        GpuUse(
            index=0,
            busy=0.87,
            memory_used_bytes=283 * MIB,
            memory_bytes=196592 * MIB,
            temperature_c=48,
            power_w=498,
        ),
        GpuUse(index=1),
    )


def test_a_node_with_no_tool_says_so_and_one_with_no_gpu_is_not_asked(machine):
    with pytest.raises(PreheatError, match="nvidia-smi is not installed"):
        gpu_use(machine.fleet(hardware="h100").node("n1"))
    assert gpu_use(machine.fleet().node("n1")) == ()


def test_a_gpu_tool_that_hangs_does_not_hold_up_the_status(machine):
    # It ends with the agent, which is its parent.
    machine.write(
        machine.bin / "nvidia-smi", "#!/bin/sh\nwhile kill -0 $PPID; do /bin/sleep 0.2; done", 0o755
    )
    [node] = status_with_load(machine.fleet(hardware="h100")).nodes
    assert (node.reachable, node.gpus, node.gpu_error) == (True, (), "its GPU tool did not answer in time")
    assert node.host.memory_bytes
