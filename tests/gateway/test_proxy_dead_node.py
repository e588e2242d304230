"""Nodes that go silent. Each test has a network namespace of its own, where a firewall drops an address."""

import asyncio
import ctypes
import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import pytest

from tests.gateway.proxying import DONE, EVENT, chat, scenario, until

CLONE_NEWNET = 0x40000000
HEAD, WORKER, FIREWALLED = "127.0.0.2", "127.0.0.3", "127.0.0.4"


def isolated(test):
    """A thread can leave the machine's network by itself, and takes what it starts along."""

    def inside(tmp_path):
        tools = shutil.which("nft") and shutil.which("ip")
        if not tools or ctypes.CDLL(None).unshare(CLONE_NEWNET):
            unavailable = pytest.fail if os.environ.get("PREHEAT_LAB") == "required" else pytest.skip
            unavailable("a silent node needs root, ip and nft")
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        scenario(test)(tmp_path)

    def run(tmp_path):
        with ThreadPoolExecutor(1) as thread:
            thread.submit(inside, tmp_path).result()

    return run


def silence(*addresses):
    rules = "".join(f"ip daddr {address} drop; ip saddr {address} drop; " for address in addresses)
    table = f"table ip silent {{ chain input {{ type filter hook input priority 0; {rules} }}; }}"
    script = f"add table ip silent\ndelete table ip silent\n{table}\n"
    subprocess.run(["nft", "-f", "-"], input=script, text=True, check=True)


@isolated
async def test_a_silent_nodes_streams_end_and_its_other_requests_go_elsewhere(rig):
    rig.configure({"silence_seconds": 3})
    a, b = await rig.engine("a", socket.create_server((HEAD, 0))), await rig.engine("b")
    await rig.route(a, aliases=("only-a",))
    await rig.start()
    begun = await rig.send(chat(stream=True))
    a.reply = a.when_let_go
    unanswered = rig.later(chat())
    await until(lambda: a.running == 2)
    a.reply = a.as_usual
    assert await rig.ask(chat()) == (200, "a")

    silence(HEAD)
    on_the_pooled_connection_and_a_new_one = [rig.later(chat()) for _ in range(2)]
    await rig.proxy.shows(a=False)
    await rig.route(b)

    assert await asyncio.gather(unanswered, *on_the_pooled_connection_and_a_new_one) == [(200, "b")] * 3
    with pytest.raises(aiohttp.ClientPayloadError):
        await begun.read()
    waiting = rig.later(chat("only-a"))
    await rig.proxy.holds(1)
    silence()
    assert await waiting == (200, "a")


@isolated
async def test_a_replica_with_a_silent_worker_gets_no_requests_but_keeps_its_streams(rig):
    silence(FIREWALLED)
    (a,) = await rig.serving("a", peers=(FIREWALLED, WORKER, "not..a.name"))
    begun = await rig.send(chat(stream=True))
    a.reply = a.when_let_go
    unanswered = rig.later(chat())
    await until(lambda: a.running == 2)

    silence(FIREWALLED, WORKER)
    await rig.proxy.shows(a=False)
    assert a.running == 2
    await rig.route(await rig.engine("b"))

    assert await unanswered == await rig.ask(chat()) == (200, "b")
    a.go.set()
    assert await begun.read() == EVENT + DONE
    silence(FIREWALLED)
    await rig.proxy.shows(a=True)
