"""vLLM's and SGLang's command lines. Unknown flags are kept; what the real engine rejects is rejected."""

import json
import os
import re
from pathlib import Path

_ALIASES = {
    "-tp": "--tensor-parallel-size",
    "--tp-size": "--tensor-parallel-size",
    "-pp": "--pipeline-parallel-size",
    "--pp-size": "--pipeline-parallel-size",
    "-dp": "--data-parallel-size",
    "--dp-size": "--data-parallel-size",
    "-n": "--nnodes",
    "-r": "--node-rank",
    "-sc": "--speculative-config",
    "--model-path": "--model",
    "--context-length": "--max-model-len",
    "--nccl-init-addr": "--dist-init-addr",
}


class UsageError(Exception):
    pass


class Options:
    def __init__(self, engine, argv):
        self.engine = engine
        self.vllm = engine == "vllm"
        self.flags = _parse(argv[1:] if argv[:1] == ["serve"] else argv)
        if "--config" in self.flags:
            self.flags = _read_config(self.get("--config")) | self.flags
        self.model = self.get("--model") or self.get("")
        self.names = self.flags.get("--served-model-name") or [self.model]
        self.nodes = int(self.get("--nnodes", 1))
        self.rank = int(self.get("--node-rank", 0))
        self.host = self.get("--host", "0.0.0.0" if self.vllm else "127.0.0.1")
        self.port = int(self.get("--port", 8000 if self.vllm else 30000))
        self.role = self.get("--disaggregation-mode", "serve")
        self.api_key = self.get("--api-key", os.environ.get("VLLM_API_KEY") if self.vllm else None)
        length = self.get("--max-model-len", "")
        self.max_model_len = int(length) if length.isdigit() else 4096
        self._check()

    def get(self, flag, default=None):
        return (self.flags.get(flag) or [default])[0]

    @property
    def master(self):
        if self.vllm:
            return self.get("--master-addr", "127.0.0.1"), int(self.get("--master-port", 29501))
        host, _, port = self.get("--dist-init-addr").rpartition(":")
        return host.strip("[]"), int(port)

    @property
    def draft_model(self):
        config = json.loads(self.get("--speculative-config", "{}"))
        return config.get("model") or self.get("--speculative-draft-model-path")

    @property
    def pooling(self):
        chosen = {self.get("--runner"), self.get("--task"), self.get("--convert")}
        return "--is-embedding" in self.flags or bool(chosen & {"pooling", "embed", "score", "classify"})

    @property
    def takes_images(self):
        limits = json.loads(self.get("--limit-mm-per-prompt", "{}"))
        return limits.get("image") != 0 and "--language-model-only" not in self.flags

    def _check(self):
        sizes = [self.get(f"--{kind}-parallel-size", 1) for kind in ("tensor", "pipeline", "data")]
        world = int(self.get("--tp", sizes[0])) * int(sizes[1]) * (int(sizes[2]) if self.vllm else 1)
        ray = self.get("--distributed-executor-backend") == "ray"
        quoted = any(value.startswith("'{") for values in self.flags.values() for value in values)
        problems = {
            "the following arguments are required: model": not self.model,
            "unrecognized arguments: --tp": self.vllm and "--tp" in self.flags,
            "nnodes > 1 needs the mp executor backend": ray and self.nodes > 1,
            "a rank above 0 needs --headless": self.vllm and self.rank and "--headless" not in self.flags,
            "--dist-init-addr is required": self.nodes > 1
            and not (self.vllm or self.get("--dist-init-addr")),
            f"world size {world} is not divisible by {self.nodes} nodes": world % self.nodes,
            "a value cannot be converted to <function loads>": quoted,
        }
        for message, found in problems.items():
            if found:
                raise UsageError(message)


def _parse(argv):
    values = []
    flags = {"": values}
    for word in argv:
        if re.match(r"--?[a-zA-Z][\w.-]*(=|$)", word):
            name, equals, value = word.partition("=")
            name = name.replace("_", "-")
            values = flags[_ALIASES.get(name, name)] = [value] if equals else []
        else:
            values.append(word)
    return flags


def _read_config(path):
    """JSON, or flat YAML whose values are plain or JSON strings."""
    text = Path(path).read_text()
    if text.lstrip().startswith("{"):
        pairs = json.loads(text).items()
    else:
        lines = (line.split(":", 1) for line in text.splitlines() if ":" in line)
        pairs = [(k, json.loads(v) if v.strip().startswith('"') else v.strip()) for k, v in lines]
    return {"--" + key.strip().replace("_", "-"): [str(value)] for key, value in pairs}
