"""GGUF repos for the local Hub, made once with llama.cpp's tools and kept in the lab's cache folder."""

import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from huggingface_hub import errors, snapshot_download

from tests.lab.harness.system import cache_folder
from tests.llama.convert import convert
from tests.standin.repos import folder_files

# A mirror of the Hub may lack the first.
CHAT = ("HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2")
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
NEEDED = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


def require_llama_cpp():
    if not shutil.which("llama-server"):
        end = pytest.fail if os.environ.get("PREHEAT_LLAMA_CPP") == "required" else pytest.skip
        end("needs llama-server on PATH, such as conda-forge's llama.cpp")


def chat_repo():
    """F16 and Q8_0 as one file each, and Q4_0 split in three in a folder."""
    try:
        return _repo(CHAT[0], _quantize)
    except (errors.HfHubHTTPError, errors.EntryNotFoundError):
        return _repo(CHAT[1], _quantize)


def instruct_repo():
    """For tests that the stand-by model cannot serve: it has no RoPE, and was not trained to chat."""
    try:
        return _repo(CHAT[0], _quantize)
    except (errors.HfHubHTTPError, errors.EntryNotFoundError):
        pytest.skip(f"the Hub's mirror lacks {CHAT[0]}")


def embedder_repo():
    return _repo(EMBEDDER)


def reranker_repo():
    return _repo(RERANKER)


@functools.cache
def _repo(model, derive=None):
    folder = cache_folder() / f"gguf-{model.replace('/', '--')}"
    if not folder.is_dir():
        snapshot = Path(snapshot_download(model, allow_patterns=NEEDED))
        with tempfile.TemporaryDirectory(dir=cache_folder()) as scratch:
            (made := Path(scratch, "repo")).mkdir()
            convert(snapshot, made / "model-F16.gguf")
            if derive:
                derive(made)
            # Another test process may have made it meanwhile.
            if not folder.is_dir():
                made.rename(folder)
    return folder_files(folder)


def _quantize(folder):
    def tool(*words):
        subprocess.run(words, cwd=folder, check=True, capture_output=True)

    tool("llama-quantize", "model-F16.gguf", "model-Q8_0.gguf", "Q8_0")
    tool("llama-quantize", "model-F16.gguf", "../whole.gguf", "Q4_0")
    (folder / "Q4_0").mkdir()
    tool("llama-gguf-split", "--split-max-size", "35M", "../whole.gguf", "Q4_0/model-Q4_0")
