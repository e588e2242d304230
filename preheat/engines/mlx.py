"""mlx-lm, which runs on a CPU or Apple silicon and needs no container."""

from __future__ import annotations

import json
from types import MappingProxyType

from preheat.engines.protocol import Abilities, Engine, Launch, Locate, PrivateFile, Seat, Shape, authority
from preheat.engines.rehearsal import MLX
from preheat.engines.tunables import Space, Tunables
from preheat.spec.flags import Flag, Flags
from preheat.spec.hardware import Hardware
from preheat.spec.vocabulary import Vocabulary

_HOST_FILE = "mlx-hosts.json"
# Under any other name, even the model's own, the server unloads what it serves and looks for that on the Hub.
DEFAULT_MODEL = "default_model"


def _search_space(flags: Flags) -> Space:
    # With a draft model it serves one request at a time.
    if flags.has("draft-model"):
        return {"num-draft-tokens": ("1", "2", "5"), "prefill-step-size": ("512",)}
    return {"prompt-concurrency": ("2", "16"), "decode-concurrency": ("8",), "prefill-step-size": ("512",)}


class _Mlx(Engine):
    name = "mlx"
    command = ("mlx_lm.server",)
    port = 8080
    rendezvous_port = 32323
    one_gpu_a_node = True
    disaggregates = False
    key_env = None
    checks_key = False
    env = MappingProxyType({})
    caches = MappingProxyType({"XDG_CACHE_HOME": "xdg"})
    phases = ((r"Starting httpd at", "starting the server"),)
    busy_metrics = ()
    ignore_eos = False
    token_prompts = False
    openai_logprobs = False
    flush_path = None
    rehearsal = MLX
    tunables = Tunables(_search_space, lambda flags: flags.has("draft-model"))
    vocabulary = Vocabulary(owned={"host": "host", "port": "port"}, borrows=("vllm", "sglang"))

    def gpus(self, tensor: int, pipeline: int, flags: Flags) -> tuple[int, int]:
        return tensor * pipeline, tensor * pipeline

    def check(self, shape: Shape, hardware: Hardware) -> tuple[str, ...]:
        if shape.tensor > 1 and shape.pipeline > 1:
            raise ValueError("pipeline_parallel_size: MLX splits a model by tensor or by pipeline, not both")
        if shape.nodes > 1 and shape.flags.has("draft-model", "adapter-path"):
            raise ValueError("args: MLX takes a draft model or an adapter only on a single node")
        if shape.flags.has("served-model-name"):
            raise ValueError(f"args: MLX has no --served-model-name; requests name the model {DEFAULT_MODEL}")
        return ()

    def with_drafts(self, flags: Flags, locate: Locate) -> Flags:
        draft = flags.value("draft-model")
        path = draft and locate(draft, None)
        return flags.overridden([Flag("--draft-model", (path,))]) if path else flags

    def launch(self, seat: Seat) -> Launch:
        if seat.key_secret:
            raise ValueError(
                f"engine: MLX cannot check an API key; unset {seat.key_secret} to serve without one"
            )
        flags = seat.flags.with_default("--pipeline") if seat.shape.pipeline > 1 else seat.flags
        args = ("--model", seat.model_path, "--host", seat.host, "--port", str(seat.port), *flags.words)
        if seat.shape.nodes == 1:
            return Launch(args, (seat.port,))
        ring = [[authority(host, seat.rendezvous_port + rank)] for rank, host in enumerate(seat.addresses)]
        return Launch(
            args,
            (*([] if seat.rank else [seat.port]), seat.rendezvous_port + seat.rank),
            {"MLX_RANK": str(seat.rank), "MLX_HOSTFILE": f"{seat.private_dir}/{_HOST_FILE}"},
            (PrivateFile(_HOST_FILE, json.dumps(ring)),),
        )

    def abilities(self, shape: Shape) -> Abilities:
        return Abilities(model=DEFAULT_MODEL)


ENGINE = _Mlx()
