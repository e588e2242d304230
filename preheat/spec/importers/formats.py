"""Which format a file is in. A pasted file may have any suffix."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Literal

from preheat.errors import InputError
from preheat.spec.reading import read_text


def format_of(path: Path) -> Literal["cookbook", "sparkrun"]:
    if path.is_dir():
        raise InputError(f"{path} is a folder", hint=f"Name its files, such as {path}/*.yaml.")
    text, suffix = read_text(path), path.suffix.lower()
    if not text.strip():
        raise InputError(f"{path}: the file is empty")
    if suffix in (".yaml", ".yml"):
        return "sparkrun"
    if suffix in (".js", ".jsx", ".mjs") or re.search(r"\b(const\s+config|export\s+default)\b", text):
        return "cookbook"
    if re.search(r'(?m)^[{ ]*"?(model|include|command)"?:', text):
        return "sparkrun"
    raise InputError(
        f"{path}: neither an SGLang cookbook config nor a sparkrun recipe",
        hint="`preheat plan` and `deploy` take a TOML recipe as it is." if suffix == ".toml" else None,
    )
