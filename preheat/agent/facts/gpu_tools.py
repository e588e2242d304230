"""Running nvidia-smi and amd-smi, and reading what they print."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
from typing import Any

from preheat.agent.calls import Failure

# Without persistence mode, each query first wakes every GPU.
_TIMEOUT = 40
_UNITS = {"B": 1, "KB": 1 << 10, "MB": 1 << 20, "GB": 1 << 30}


def find_tool(name: str) -> str | None:
    """A login that runs no profile does not have ROCm on its PATH."""
    return shutil.which(name, path=os.environ.get("PATH", os.defpath) + os.pathsep + "/opt/rocm/bin")


def _output(*argv: str) -> str:
    name = os.path.basename(argv[0])
    try:
        done = subprocess.run(argv, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT)
    except subprocess.TimeoutExpired:
        raise Failure(f"{name} gave no answer in {_TIMEOUT} s") from None
    except OSError as error:
        raise Failure(f"{name} cannot be run: {error.strerror}") from None
    if done.returncode:
        raise Failure(f"{name} failed: {' '.join((done.stdout + done.stderr).split())[:300]}")
    return done.stdout


def in_bytes(size: Any) -> int | None:
    """Both tools mean MiB by a bare number, and write N/A for what they do not know."""
    text = f"{size.get('value')} {size.get('unit', '')}" if isinstance(size, dict) else str(size)
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMG]?B)?", text.replace("iB", "B").strip())
    return int(float(match[1]) * _UNITS[match[2] or "MB"]) if match else None


def nvidia_rows(tool: str, subject: str, *fields: str) -> list[list[str]]:
    """Only the last field may hold a comma."""
    text = _output(tool, f"--query-{subject}={','.join(fields)}", "--format=csv,noheader,nounits")
    rows = [[cell.strip() for cell in line.split(",", len(fields) - 1)] for line in text.splitlines()]
    return [row for row in rows if len(row) == len(fields)]


def amd_report(tool: str, *words: str) -> list[Any]:
    """ROCm 6 prints a list and ROCm 7 wraps it. Either may print a warning first."""
    text = _output(tool, *words, "--json")
    start = re.search(r"^\s*(\[\s*[{\]]|\{)", text, re.MULTILINE)
    try:
        document = json.JSONDecoder().raw_decode(text, start.start(1) if start else 0)[0]
    except ValueError:
        raise Failure(f"amd-smi did not print JSON: {' '.join(text.split())[:300]}") from None
    gpus = document.get("gpu_data", [document]) if isinstance(document, dict) else document
    return gpus if isinstance(gpus, list) else []


def dig(value: Any, *keys: str) -> Any:
    """amd-smi puts a sentence in place of any table that it cannot fill."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
