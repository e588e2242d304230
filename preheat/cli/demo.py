"""`preheat demo`."""

import contextlib
import importlib.util
from typing import Annotated

from cyclopts import Parameter

from preheat.cli.options import JsonOption
from preheat.cli.output import err
from preheat.cli.running import report_outcome, run_flow
from preheat.errors import Refused
from preheat.server.background import stop_server
from preheat.server.choice import ensure_server
from preheat.spec.catalogue import catalogue
from preheat.spec.cluster import LOCAL

_SERVICE = "demo"


def demo(
    *,
    keep: Annotated[bool, Parameter(help="Leave the service and the Prefect server up.")] = False,
    json: JsonOption = False,
) -> int:
    """Deploy SmolLM2 as three MLX ranks on this machine, ask it a question, and stop it."""
    if importlib.util.find_spec("mlx_lm") is None:
        raise Refused(
            "the demo needs MLX", hint="In preheat's folder, run `make demo` or `pip install '.[mlx]'`."
        )
    with contextlib.ExitStack() as cleanup:
        if ensure_server(err.print).started and not keep:
            cleanup.callback(stop_server)
        outcome = run_flow("deploy", recipe=str(catalogue()[_SERVICE]), cluster=LOCAL)
        if outcome.outcome == "deployed" and not keep:
            stopped = run_flow("stop", service=_SERVICE, cluster=LOCAL)
            outcome = stopped if stopped.exit_code else outcome
    code = report_outcome(outcome, LOCAL, json, hints=keep)
    if outcome.outcome == "deployed" and not keep:
        err.print("All that the demo started is stopped again. `preheat demo --keep` leaves it up.")
    elif outcome.endpoint:
        err.print(f"To end it: preheat stop {_SERVICE} --cluster {LOCAL}; preheat server stop")
    return code
