"""SGLang with prefill and decode apart: each group's transfer flags, and sglang-router in front."""

from __future__ import annotations

from types import MappingProxyType

from preheat.engines.disaggregation import Disaggregator, RouterLaunch, RouterSeat, Worker
from preheat.engines.protocol import BOOT_SECONDS, size
from preheat.spec.flags import Flag, Flags
from preheat.spec.groups import Disaggregation, Router

_OWNED = ("prefill", "decode", "worker-urls", "host", "port", "api-key")
# The router takes its key only as a flag. Added inside the process, it never shows in a process list.
_WITH_KEY = (
    "import os, runpy, sys; module = sys.argv.pop(1); "
    'sys.argv.append("--api-key=" + os.environ["{}"]); runpy.run_module(module, run_name="__main__")'
)


class SglangRouter(Disaggregator):
    role_ports = MappingProxyType({"prefill": (30000, 30335), "decode": (30100, 30435)})

    def transfer_flags(self, worker: Worker, flags: Flags, table: Disaggregation) -> Flags:
        """Copies of the transfer flags in `args` follow the rule for structural flags."""
        wanted = {
            "mode": worker.role,
            "transfer-backend": table.transfer_backend,
            "ib-device": table.ib_device,
        }
        for name, value in wanted.items():
            copy = flags.value(f"disaggregation-{name}")
            stated = name == "mode" or name.replace("-", "_") in table.model_fields_set
            if copy and stated and value and copy != value:
                raise ValueError(
                    f"{worker.name}: args: --disaggregation-{name} says {copy}, not {value}; remove it"
                )
            if value:
                flags = flags.with_default(f"--disaggregation-{name}", value)
        if flags.has("disaggregation-bootstrap-port"):
            raise ValueError(
                "args: set bootstrap_port in [disaggregation], not --disaggregation-bootstrap-port"
            )
        if worker.bootstrap_port:
            flags = flags.with_default("--disaggregation-bootstrap-port", str(worker.bootstrap_port))
        return flags

    def metrics_port_in(self, table: Router) -> int | None:
        return size(Flags.parse(table.args, "sglang"), "prometheus-port", 0) or None

    def router(self, seat: RouterSeat) -> RouterLaunch:
        flags = Flags.parse(seat.table.args, "sglang").without("pd-disaggregation")
        for flag in flags.named(*_OWNED):
            raise ValueError(f"router.args: remove {flag.spelling}; preheat sets it")
        metrics_port = seat.take_port(self.metrics_port_in(seat.table) or self.metrics_port)
        flags = (
            flags.overridden([Flag("--prometheus-port", (str(metrics_port),))])
            .with_default("--prometheus-host", seat.host)
            # At its default level it logs two lines for every request.
            .with_default("--log-level", "warn")
            .with_default("--worker-startup-timeout-secs", BOOT_SECONDS)
        )
        workers = [word for worker in seat.workers for word in _worker_words(worker)]
        command = seat.table.entrypoint
        return RouterLaunch(
            entrypoint=_with_key(command, seat.key_env) if seat.key_env else command,
            args=(
                "--pd-disaggregation",
                *workers,
                "--host",
                seat.host,
                "--port",
                str(seat.port),
                *flags.words,
            ),
            ports=(seat.port, metrics_port),
            # Its /health is 200 with no worker at all.
            health_path="/readiness",
        )


def _worker_words(worker: Worker) -> list[str]:
    return [f"--{worker.role}", worker.url, *([str(worker.bootstrap_port)] if worker.bootstrap_port else [])]


def _with_key(command: tuple[str, ...], variable: str) -> tuple[str, ...]:
    if len(command) < 3 or command[1] != "-m":
        raise ValueError('router.entrypoint: with an API key it must have the form ["python3", "-m", MODULE]')
    return (command[0], "-c", _WITH_KEY.format(variable), *command[2:])
