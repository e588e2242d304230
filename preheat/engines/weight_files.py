"""Which files the engines that load safetensors leave unread. Many repos hold their weights several times."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence

from preheat.spec.flags import Flags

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


def load_formats(lists: Sequence[Flags]) -> set[str]:
    return {chosen for flags in lists if (chosen := flags.value("load-format")) is not None}


def second_copies(paths: Sequence[str], lists: Sequence[Flags], may_read_mistral: bool = False) -> set[str]:
    formats = load_formats(lists)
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
        if formats == {"mistral"}:
            unread |= transformers
        elif not may_read_mistral:
            unread |= mistral
    return unread
