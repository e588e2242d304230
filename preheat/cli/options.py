"""Options that several commands share."""

import glob
from typing import Annotated

from cyclopts import Parameter
from cyclopts.completion import CompletionContext

from preheat.spec.catalogue import catalogue


def _recipes(context: CompletionContext) -> list[str]:
    return [*catalogue(), *glob.glob(glob.escape(context.incomplete) + "*")]


RecipeArgument = Annotated[
    str, Parameter(completer=_recipes, help="A recipe file, its folder, or a name from `preheat recipes`.")
]
ServiceArgument = Annotated[str, Parameter(help="The service's name, as `preheat status` shows it.")]
ClusterOption = Annotated[
    str,
    Parameter(
        name=["--cluster", "-c"], env_var="PREHEAT_CLUSTER", help="A cluster file, a saved name, or `local`."
    ),
]
JsonOption = Annotated[
    bool, Parameter(name="--json", help="Print one JSON document on stdout, and all else on stderr.")
]
NameOption = Annotated[
    str | None,
    Parameter(name="--name", help="The service's name. Default: the recipe's folder or file stem."),
]
NodesOption = Annotated[
    str | None, Parameter(name="--nodes", help="Node names, with commas between. Default: the first free.")
]
ImageOption = Annotated[str | None, Parameter(name="--image", help="Use this image, not the recipe's.")]
SetOption = Annotated[
    list[str] | None,
    Parameter(
        name="--set",
        json_list=False,
        allow_leading_hyphen=True,
        help="KEY=VALUE: a recipe key (`port=8001`) or an engine flag (`max-num-seqs=16`). Repeatable.",
    ),
]
EnvOption = Annotated[
    list[str] | None, Parameter(name="--env", json_list=False, help="NAME=VALUE for every rank. Repeatable.")
]
UpdateModelOption = Annotated[
    bool, Parameter(name="--update-model", help="Take the model's newest commit, not the one in service.")
]
ReplaceOption = Annotated[
    bool, Parameter(name="--replace", help="Take nodes from another service; give them back on failure.")
]
TakeoverOption = Annotated[
    list[str] | None,
    Parameter(
        name="--takeover",
        json_list=False,
        help="Stop this container of another launcher; start it again on failure. Repeatable.",
    ),
]
ForceOption = Annotated[
    bool, Parameter(name="--force", help="Relaunch an unchanged service, or try a rejected digest.")
]
KeepImageOption = Annotated[
    bool, Parameter(name="--keep-image", help="Stay on the image in service, whatever its tag names now.")
]
AcceptDriftOption = Annotated[
    bool, Parameter(name="--accept-drift", help="Make it the reference, however far its answers have moved.")
]
NoBenchOption = Annotated[bool, Parameter(name="--no-bench", help="Skip the benchmark and its gate.")]


def node_names(option: str | None) -> list[str] | None:
    return None if option is None else [name.strip() for name in option.split(",") if name.strip()]
