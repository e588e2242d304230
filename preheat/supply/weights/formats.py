"""Which files of a repository an engine reads."""

from __future__ import annotations

import re
from collections.abc import Sequence

from preheat.engines import engine_or_defaults
from preheat.engines.protocol import ModelUse
from preheat.planning.models import main_weights
from preheat.planning.pins import ModelFile
from preheat.planning.plan import Weights
from preheat.spec.flags import Flags
from preheat.spec.recipe import Recipe, split_variant

_WEIGHTS = re.compile(r".*\.(safetensors|bin|pth?|ckpt|gguf|onnx(_data)?|h5|msgpack|ot|tflite|npz|nemo)")


def weight_files(files: Sequence[ModelFile]) -> set[str]:
    return {file.path for file in files if _WEIGHTS.fullmatch(file.path)}


def unread_files(files: Sequence[ModelFile], recipe: Recipe, weights: Weights | None = None) -> set[str]:
    """Of the model's own repo, unless `weights` is another's. Raises ValueError if it lacks what is asked."""
    lists = [recipe.args, *(group.args for group in (*recipe.prefill, *recipe.decode))]
    flags = tuple(Flags.parse(args, recipe.engine) for args in lists)
    main = main_weights(recipe)
    weights = weights or main
    use = ModelUse(split_variant(recipe.model)[1], flags, weights.repo if weights else "", weights == main)
    return engine_or_defaults(recipe.engine).unread_files([file.path for file in files], use)
