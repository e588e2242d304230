"""How an engine's own code is asked about a command line, without serving it."""

from __future__ import annotations

from dataclasses import dataclass
from types import ModuleType

from preheat.engines.rehearsal import sglang, vllm


@dataclass(frozen=True)
class Rehearsal:
    """For an engine that is written in Python and reads its flags with argparse."""

    modules: tuple[str, ...]
    """Those that start it, with `python -m` or from its installed script. Any other command is a wrapper."""
    parser: str
    """A module that only the real engine has."""
    model_argument: str
    """An attribute that tells the server's parsed arguments from another parser's."""
    plugin_groups: tuple[str, ...] = ()
    """The entry point groups through which other packages extend it."""
    checks: ModuleType | None = None
    """Its source runs in the image. `probe.py` says what it may define."""


@dataclass(frozen=True)
class DryRun:
    """For a compiled engine, which reads its flags in order and can be told to exit after them."""

    program: str
    """The file name of its executable. Any other command is a wrapper."""
    last_words: tuple[str, ...]
    """They follow the flags, and make it exit with code 0."""
    objection: str
    """A regular expression for what it says of a flag that is wrong on any device."""


VLLM = Rehearsal(
    modules=("vllm.entrypoints.cli.main", "vllm.entrypoints.openai.api_server"),
    parser="vllm.engine.arg_utils",
    model_argument="model",
    plugin_groups=("vllm.general_plugins", "vllm.platform_plugins"),
    checks=vllm,
)
SGLANG = Rehearsal(
    modules=("sglang.cli.main", "sglang.launch_server"),
    parser="sglang.srt.server_args",
    model_argument="model_path",
    plugin_groups=("sglang.srt.plugins", "sglang.srt.platforms", "sglang.serve_backends"),
    checks=sglang,
)
MLX = Rehearsal(modules=("mlx_lm.server",), parser="mlx_lm.utils", model_argument="model")
