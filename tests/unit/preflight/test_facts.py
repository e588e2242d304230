"""These tests replay sysfs trees and the output of nvidia-smi and amd-smi, through a real agent."""

import shutil

import pytest

from preheat.agent.facts.gpus import memory_in_use
from preheat.nodes.facts import fabric_facts, inspect_node
from preheat.nodes.network import Interface, Network, RdmaPort
from preheat.progress import unreported
from preheat.ranks.gpu_release import wait_for_free_gpus


def inspect(machine, **keys):
    return inspect_node(machine.fleet(**keys).node("n1"), str(machine.root))


def test_a_node_with_no_sys_proc_or_gpu_tool_still_has_facts(machine):
    found = inspect(machine)
    assert (found.facts.fabric_ip, found.facts.socket_ifname[:2]) == ("127.0.0.1", "lo")
    assert (found.gpus, found.memory_bytes, found.facts.rdma, found.facts.ib_hca) == ((), None, False, ())
    assert memory_in_use() is None


def test_roce_ports_that_are_down_or_have_no_address_are_left_out(machine):
    machine.hca("rocep1s0f0", interface="enp1s0f0np0", state="1: DOWN")
    machine.hca("rocep1s0f1", interface="enp1s0f1np1", ipv4_at=3)
    machine.hca("roceP2p1s0f1", interface="enP2p1s0f1np1")
    facts = inspect(machine).facts
    assert (facts.ib_hca, facts.gid_index, facts.rdma) == (("rocep1s0f1",), 3, True)


def test_a_gid_that_moved_after_a_reboot_is_found_again(machine):
    node = machine.fleet().node("n1")
    for index in (3, 11):
        shutil.rmtree(machine.root, ignore_errors=True)
        machine.hca("mlx5_0", interface="eth1", ipv4_at=index)
        assert fabric_facts(node, str(machine.root)).gid_index == index


def test_ports_whose_gids_differ_leave_the_choice_to_nccl(machine):
    machine.hca("mlx5_0", interface="eth1", ipv4_at=3)
    machine.hca("mlx5_1", interface="eth2", ipv4_at=5)
    assert inspect(machine).facts.gid_index is None


def test_infiniband_rails_are_chosen_over_a_slower_storage_port_and_need_no_gid(machine):
    for name in ("mlx5_10", "mlx5_2"):
        machine.hca(name, rate=400)
    machine.hca("mlx5_1", interface="eth1", ipv4_at=3, rate=100)
    facts = inspect(machine).facts
    assert (facts.ib_hca, facts.gid_index) == (("mlx5_2", "mlx5_10"), None)


def test_the_cluster_file_overrules_what_is_detected(machine):
    machine.hca("mlx5_0", interface="eth1", ipv4_at=3)
    facts = inspect(machine, nccl={"socket_ifname": "bond0", "ib_hca": "mlx5_7", "gid_index": 0}).facts
    assert (facts.socket_ifname, facts.ib_hca, facts.gid_index) == ("bond0", ("mlx5_7",), 0)


@pytest.mark.parametrize(
    ("others", "chosen"),
    [
        ([("docker0", "172.17.0.1/16", 10000), ("tailscale0", "100.64.0.1/32", None)], "mgmt"),
        ([("enx01", "169.254.3.1/24", 10000)], "mgmt"),
        ([("slow", "10.0.0.1/24", 100)], "mgmt"),
        ([("fast", "10.0.0.1/24", 25000)], "fast"),
        ([("fast", "10.0.0.1/24", 400000), ("roce", "169.254.9.9/16", 200000)], "roce"),
        ([("b", "10.0.2.1/24", 25000), ("a", "10.0.3.1/24", 25000)], "b"),
    ],
)
def test_the_fabric_is_the_rdma_link_or_else_the_fastest_real_one(machine, others, chosen):
    links = [("mgmt", "192.0.2.5/24", 1000), *others]
    network = Network(
        architecture="arm64",
        interfaces=[
            Interface(name=name, up=True, addresses=[ip], speed_mbit=speed) for name, ip, speed in links
        ],
        rdma_ports=[
            RdmaPort(device="r", port=1, active=True, ethernet=True, rate_gbit=200, interfaces=["roce"])
        ],
        login_address="192.0.2.5",
    )
    settings = machine.fleet(node={"fabric_ip": None}).cluster.node("n1")
    assert network.facts(settings, "/home/ops").socket_ifname == chosen


def test_nvidia_gpus_are_read_with_their_processes(machine):
    machine.nvidia(used=2048, apps=[(1, 4242, 2000, "/opt/a, b/python")])
    found = inspect(machine)
    assert (len(found.gpus), found.driver, found.gpus[0].memory_bytes) == (8, "580.95.05", 143771 << 20)
    assert [len(gpu.processes) for gpu in found.gpus[:3]] == [0, 1, 0]
    assert found.gpus[1].processes[0].name == "/opt/a, b/python"
    assert memory_in_use() == 8 * (2048 << 20)


def test_gb10_reports_no_memory_of_its_own(machine):
    machine.nvidia("NVIDIA GB10", 1, "[N/A]", "[N/A]")
    machine.write("proc/meminfo", "MemTotal:       125513944 kB\nMemAvailable:   120000000 kB")
    found = inspect(machine)
    assert (found.gpus[0].memory_bytes, found.memory_bytes) == (None, 125513944 << 10)
    assert memory_in_use() is None


@pytest.mark.parametrize("wrapped", [False, True], ids=["rocm6", "rocm7"])
def test_amd_gpus_are_read_in_both_json_shapes(machine, wrapped):
    machine.amd(wrapped)
    found = inspect(machine)
    assert (len(found.gpus), found.driver, found.gpus[7].name) == (8, "6.12.12", "AMD Instinct MI300X")
    assert (found.gpus[7].memory_bytes, found.gpus[7].processes) == (196592 << 20, ())
    assert memory_in_use() == 8 * (283 << 20)


@pytest.mark.parametrize(
    ("hardware", "idle", "busy"),
    [
        ("h200", {}, {"used": 120000}),
        ("dgx-spark", {"total": "[N/A]", "used": "[N/A]"}, {"apps": [(0, 7, 90000, "VLLM::Worker")]}),
    ],
)
def test_the_wait_for_gpu_memory_ends_when_it_is_freed_and_not_before(machine, hardware, idle, busy):
    machine.nvidia(**idle | busy)
    node, root, said = machine.fleet().node("n1"), str(machine.root), []

    def free_it(progress):
        said.append(progress.text)
        machine.nvidia(**idle)

    assert not wait_for_free_gpus(node, hardware, 0, unreported, root)
    assert wait_for_free_gpus(node, "cpu", 0, unreported, root)
    assert wait_for_free_gpus(node, hardware, 60, free_it, root)
    assert "of GPU memory to be freed" in said[0]
