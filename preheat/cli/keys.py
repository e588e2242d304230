"""`preheat keys add`, `list` and `revoke`."""

from typing import Annotated

from cyclopts import Parameter

from preheat.cli.gateway import Teller
from preheat.cli.options import ClusterOption, JsonOption
from preheat.cli.output import err, out, print_json, printable
from preheat.gateway.keys import add_key, list_keys, revoke_key
from preheat.server.connecting import connect

NameArgument = Annotated[str, Parameter(help="Whose key it is. The gateway's metrics show it.")]


def add(name: NameArgument, /, *, cluster: ClusterOption, json: JsonOption = False) -> None:
    """Make a key, which works at once. Only its hash is stored, and stdout holds the key alone."""
    with connect(cluster) as fleet:
        key = add_key(fleet, name, Teller()).get_secret_value()
        if json:
            print_json({"name": name, "key": key})
        else:
            err.print(printable(f"This is the key called {name}. It cannot be shown again."))
            out.print(key)


def list_names(*, cluster: ClusterOption, json: JsonOption = False) -> None:
    """List the keys by name, with when each was made."""
    with connect(cluster) as fleet:
        keys = list_keys(fleet)
    if json:
        print_json({"keys": [key.model_dump() for key in keys]})
    else:
        lines = [printable(f"{key.created}  {key.name}") for key in keys]
        out.print("\n".join(lines) or "There are no keys. `preheat keys add NAME` makes one.")


def revoke(name: NameArgument, /, *, cluster: ClusterOption, json: JsonOption = False) -> None:
    """Refuse a key from now on. Requests that have begun go on."""
    with connect(cluster) as fleet:
        revoke_key(fleet, name, Teller())
    if json:
        print_json({"revoked": name})
    else:
        out.print(printable(f"The key called {name} is revoked."))
