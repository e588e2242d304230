"""preheat's own Prefect server: one for each preheat home, on loopback, behind a password."""

from __future__ import annotations

import fcntl
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from preheat.errors import InputError, Refused
from preheat.record import Record
from preheat.server.api import Server, ServerUnreachable
from preheat.server.automations import keep_automations, zombie_automation
from preheat.server.settings import server_environment
from preheat.spec.home import preheat_home

_USUAL_PORT = 4200
_START_DEADLINE_S = 600
_STOP_DEADLINE_S = 15


class _Process(Record):
    pid: int
    port: int
    ui_path: str = ""


def server_folder() -> Path:
    return preheat_home() / "server"


def password_file() -> Path:
    return server_folder() / "password"


def last_address() -> str | None:
    """The API's address now, or when it last ran."""
    process = _recorded()
    return f"http://127.0.0.1:{process.port}/api" if process else None


def running_server() -> Server | None:
    process = _recorded()
    return _server(process.port, process.ui_path) if process and _alive() else None


def start_server(say: Callable[[str], None]) -> Server:
    """Reuses the one that runs."""
    with _one_at_a_time():
        if server := running_server():
            return _answering(server)
        with _listener() as listener:
            server = _server(listener.getsockname()[1])
            say(f"Starting a Prefect server at {server.ui_url}. Later runs reuse it.")
            process = _spawn(server, listener)
        server = _set_up(server, process)
    say(f"The UI's password is in {password_file()}. `preheat server stop` ends the server.")
    return replace(server, started=True)


def restart_server(server: Server) -> None:
    """With the address and the password that it had, unless it runs or was stopped on purpose."""
    with _one_at_a_time():
        if _alive() or was_stopped():
            return
        if not password_file().exists():
            password_file().touch(mode=0o600)
            password_file().write_text(f"{server.auth_string}\n")
        with socket.create_server(("127.0.0.1", urlsplit(server.api_url).port or 0)) as listener:
            server = _server(listener.getsockname()[1])
            process = _spawn(server, listener)
        _set_up(server, process)


def was_stopped() -> bool:
    """Whether `stop_server` has been called since it last started."""
    return (server_folder() / "stopped").exists()


def stop_server() -> bool:
    """False if none was running."""
    if not (_alive() or os.access(server_folder(), os.W_OK)):
        return False
    with _one_at_a_time():
        with suppress(OSError):
            (server_folder() / "stopped").touch()
        if not _alive():
            return False
        process = _recorded()
        for request in (signal.SIGTERM, signal.SIGKILL):
            if process and _alive():
                with suppress(ProcessLookupError):
                    os.kill(process.pid, request)
                deadline = time.monotonic() + _STOP_DEADLINE_S
                while _alive() and time.monotonic() < deadline:
                    time.sleep(0.05)
    return not _alive()


@contextmanager
def _one_at_a_time() -> Iterator[None]:
    try:
        server_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (server_folder() / "start.lock").open("w")
    except OSError as error:
        raise Refused(
            f"cannot write to {server_folder()}: {error.strerror}",
            hint="Set PREHEAT_HOME to a folder of your own.",
        ) from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _alive() -> bool:
    """The server holds a lock for as long as it lives, so a reused process id is never mistaken for it."""
    try:
        with (server_folder() / "alive.lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        return False
    return False


def _recorded() -> _Process | None:
    try:
        return _Process.model_validate_json((server_folder() / "process.json").read_bytes())
    except (OSError, ValueError):
        return None


def _record(process: _Process) -> None:
    draft = server_folder() / "process.draft"
    draft.write_text(process.model_dump_json())
    draft.replace(server_folder() / "process.json")


def _ui_path(server: Server) -> str:
    """While Prefect ships two UIs, a link without this path opens the deprecated one."""
    settings = replace(server, api_url=server.ui_url).request("GET", "/ui-settings") or {}
    return str(settings.get("v2_base_url") or "").rstrip("/")


def _server(port: int, ui_path: str = "") -> Server:
    path = password_file()
    if not path.exists() or not path.read_text().strip():
        path.touch(mode=0o600)
        path.write_text(f"preheat:{secrets.token_urlsafe(18)}\n")
    url = f"http://127.0.0.1:{port}"
    return Server(api_url=f"{url}/api", ui_url=url + ui_path, auth_string=path.read_text().strip())


def _listener() -> socket.socket:
    """Bound here and handed over, so that nothing can take the port while the server boots."""
    if chosen := os.environ.get("PREHEAT_SERVER_PORT"):
        if not chosen.isdecimal() or int(chosen) > 65535:
            raise InputError(f"PREHEAT_SERVER_PORT should be a port number, not {chosen!r}")
        try:
            return socket.create_server(("127.0.0.1", int(chosen)))
        except OSError as error:
            raise Refused(
                f"the Prefect server cannot listen on port {chosen}: {os.strerror(error.errno or 0)}",
                hint="Change or unset PREHEAT_SERVER_PORT.",
            ) from None
    last = _recorded()
    # The last port comes first, so that the links of earlier runs still open.
    for port in (last.port if last else _USUAL_PORT, _USUAL_PORT):
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", port))
    return socket.create_server(("127.0.0.1", 0))


def _spawn(server: Server, listener: socket.socket) -> _Process:
    folder = server_folder()
    # Prefect would wait on the last of these for as long as a killed server's process id is in use.
    for stale in ("process.json", "stopped", "concurrency_leases/expirations.lock"):
        (folder / stale).unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        (folder / "server.log").replace(folder / "previous.log")
    with (folder / "alive.lock").open("w") as lock, (folder / "server.log").open("w") as log:
        fcntl.flock(lock, fcntl.LOCK_EX)
        handed = (listener.fileno(), lock.fileno())
        process = subprocess.Popen(
            [sys.executable, "-m", "preheat.server.process", *map(str, handed)],
            cwd=folder,
            env=server_environment(server, folder),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=handed,
            start_new_session=True,
        )
    record = _Process(pid=process.pid, port=listener.getsockname()[1])
    _record(record)
    return record


def _set_up(server: Server, process: _Process) -> Server:
    keep_automations(_answering(server), [zombie_automation()])
    ui_path = _ui_path(server)
    _record(process.model_copy(update={"ui_path": ui_path}))
    return _server(process.port, ui_path)


def _answering(server: Server) -> Server:
    """The socket already listens, so one request waits out the boot, and fails at once if the server dies."""
    try:
        server.request("GET", "/health", timeout_s=_START_DEADLINE_S)
    except ServerUnreachable:
        log = server_folder() / "server.log"
        raise ServerUnreachable(
            f"the Prefect server at {server.ui_url} did not start",
            log="\n".join(log.read_text(errors="replace").splitlines()[-15:]),
            hint=f"Its log is {log}. Deleting {server_folder()} loses only run history and blocks.",
        ) from None
    return server
