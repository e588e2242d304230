"""`preheat completion`."""

import os
from typing import Literal, get_args

from preheat.cli.main import build_app

Shell = Literal["bash", "zsh", "fish"]


def completion(shell: Shell | None = None, /) -> None:
    """Print a completion script. Save it where the shell looks, or `eval "$(preheat completion bash)"`.

    Args:
        shell: The shell to write it for. Default: $SHELL.
    """
    known = {name: name for name in get_args(Shell)}
    shell = shell or known.get(os.path.basename(os.environ.get("SHELL", "")), "bash")
    print(build_app().generate_completion(prog_name="preheat", shell=shell))
