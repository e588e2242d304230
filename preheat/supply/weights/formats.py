"""Which files of a repository an engine reads. Many repositories hold the same weights several times."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence

from preheat.planning.pins import ModelFile
from preheat.spec.flags import Flags
from preheat.spec.recipe import Recipe

_OTHER_RUNTIMES = re.compile(
    r"(onnx|openvino|coreml|metal)/.*"
    r"|original/.*\.(pth|pt|safetensors|index\.json)"
    r"|(tf_model|flax_model|rust_model|openvino_model)[^/]*|[^/]*\.(tflite|gguf|nemo)"
    r"|model[^/]*\.onnx(_data)?|consolidated[^/]*\.pth?"
)
_PICKLED = re.compile(r"pytorch_model[^/]*\.bin(\.index\.json)?")
_MISTRAL = re.compile(r"consolidated[^/]*\.safetensors(\.index\.json)?")
_TRANSFORMERS = re.compile(r"model[^/]*\.safetensors(\.index\.json)?")
_READ_OTHER_FORMATS = ("pt", "npcache", "gguf")


def unread_files(files: Sequence[ModelFile], recipe: Recipe) -> set[str]:
    """Only what is known to be a second copy. A file in doubt is fetched."""
    paths = [file.path for file in files]
    lists = [recipe.args, *(group.args for group in (*recipe.prefill, *recipe.decode))]
    formats = {Flags.parse(args).value("load-format") for args in lists}
    with_safetensors = {posixpath.dirname(path) for path in paths if path.endswith(".safetensors")}
    if "" not in with_safetensors or not formats.isdisjoint(_READ_OTHER_FORMATS):
        return set()
    unread = {path for path in paths if _OTHER_RUNTIMES.fullmatch(path)}
    for path in paths:
        folder, name = posixpath.split(path)
        if folder in with_safetensors and _PICKLED.fullmatch(name):
            unread.add(path)
    mistral, transformers = (
        {path for path in paths if kind.fullmatch(path)} for kind in (_MISTRAL, _TRANSFORMERS)
    )
    if mistral and transformers:
        if formats - {None} == {"mistral"}:
            unread |= transformers
        # Left to itself, vLLM picks between the two differently from version to version.
        elif recipe.engine != "vllm" or formats - {None} in ({"hf"}, {"safetensors"}):
            unread |= mistral
    return unread
