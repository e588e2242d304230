"""The least that a copy can cost: it sends, hashes, writes and syncs, and does nothing else.

Each end runs on its node as `python3 -c`, or as a shell script.
"""

import time
from concurrent.futures import ThreadPoolExecutor

_PORT = 7070
_FILES = "find .cache -path '*/blobs/*' -type f"

_TOOLS_RECEIVE = f"""set -e -o pipefail
mkdir .cache; nc -l {_PORT} </dev/null | tee .cache/copy | openssl dgst -sha256; sync .cache/copy"""
_TOOLS_SEND = f"{_FILES} -exec cat {{}} + > /dev/tcp/$0/{_PORT}"

_LOOP_RECEIVE = f"""
import hashlib, os, socket
os.mkdir(".cache")
peer, _ = socket.create_server(("", {_PORT})).accept()
hasher, buffer = hashlib.sha256(), memoryview(bytearray(1 << 20))
with open(".cache/copy", "wb", buffering=0) as file:
    while count := peer.recv_into(buffer, 0, socket.MSG_WAITALL):
        hasher.update(buffer[:count])
        file.write(buffer[:count])
    os.fsync(file.fileno())
"""
_LOOP_SEND = f"""
import glob, socket, sys
with socket.create_connection((sys.argv[1], {_PORT})) as peer:
    for path in glob.glob(".cache/**/blobs/*", recursive=True):
        with open(path, "rb") as file:
            peer.sendfile(file)
"""


def _copy(source, target, program, receive, send):
    with ThreadPoolExecutor(1) as pool:
        receiving = pool.submit(target.run, program, "-c", receive)
        while not (receiving.done() or target.run("ss", "-Hltn", f"sport = {_PORT}")):
            time.sleep(0.02)
        source.run(program, "-c", send, target.fabric_ip)
        receiving.result()


def with_tools(source, target):
    """cat, nc, tee and openssl."""
    _copy(source, target, "bash", _TOOLS_RECEIVE, _TOOLS_SEND)


def with_one_loop(source, target):
    """sendfile at one end, and one buffer at the other."""
    _copy(source, target, "python3", _LOOP_RECEIVE, _LOOP_SEND)
