"""llama.cpp's server, on one node. A repo holds a set of GGUF files for each quantisation."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from types import MappingProxyType

from preheat.engines.metrics import Counters, Meter, Scrape
from preheat.engines.protocol import Abilities, Engine, GpuPart, Launch, Locate, ModelUse, Seat, Shape, Task
from preheat.engines.rehearsal import DryRun
from preheat.engines.tunables import Space, Tunables
from preheat.spec.flags import Flag, Flags
from preheat.spec.hardware import Hardware
from preheat.spec.recipe import hub_name, split_variant
from preheat.spec.structure import only_value
from preheat.spec.vocabulary import Vocabulary

_SPELLINGS = {
    "model": "-m",
    "served-model-name": "-a --alias",
    "ctx-size": "-c",
    "predict": "-n --n-predict",
    "parallel": "-np",
    "threads": "-t",
    "batch-size": "-b",
    "ubatch-size": "-ub",
    "flash-attn": "-fa",
    "cache-type-k": "-ctk",
    "cache-type-v": "-ctv",
    "kv-unified": "-kvu",
    "n-gpu-layers": "-ngl --gpu-layers",
    "cpu-moe": "-cmoe",
    "n-cpu-moe": "-ncmoe",
    "override-tensor": "-ot",
    "device": "-dev",
    "split-mode": "-sm",
    "tensor-split": "-ts",
    "fit-target": "-fitt",
    "embeddings": "--embedding",
    "rerank": "--reranking",
    "mmproj": "-mm",
    "no-mmproj": "--no-mmproj-auto",
    "model-draft": "-md --spec-draft-model",
    "hf-repo-draft": "-hfd -hfrd --spec-draft-hf",
    "hf-repo": "-hf -hfr",
    "hf-file": "-hff",
    "hf-token": "-hft",
    "model-url": "-mu",
    "docker-repo": "-dr",
}
_VOCABULARY = Vocabulary(
    aliases={spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()},
    owned={"host": "host", "port": "port"},
    refused={
        **dict.fromkeys(
            ("hf-repo", "hf-file", "model-url", "docker-repo"),
            'write model = "org/repo:QUANT", with a quantisation or a file\'s name after the colon',
        ),
        **dict.fromkeys(("models-dir", "models-preset"), "a service has one model; deploy one for each"),
        **dict.fromkeys(("api-prefix", "ssl-key-file", "ssl-cert-file"), "the gates need plain HTTP at /v1"),
        "api-key-file": "export PREHEAT_API_KEY instead",
        "hf-token": "preheat fetches the weights, with the HF_TOKEN that you export",
        "rpc": "preheat runs llama.cpp on one node",
    },
    credentials=("LLAMA_API_KEY",),
    variants=True,
)
_NAME_A_FILE = ("model-draft", "mmproj", "lora", "control-vector", "chat-template-file", "grammar-file")
_OFFLOADING = ("cpu-moe", "n-cpu-moe", "override-tensor")
# What recipes write for every layer.
_ALL_LAYERS = 99

_SPLIT = re.compile(r"(.*)-\d{5}-of-(\d{5})(\.gguf)", re.IGNORECASE)
_QUANT = re.compile(r"(?<![a-z0-9])(UD-)?([IT]?Q\d|B?FP?(16|32)|(MX|NV)FP4)[^/]*$", re.IGNORECASE)
_NOT_A_MODEL = re.compile(r"mmproj|(^|/)(mtp|eagle3|dflash|imatrix)(?![a-z])[^/]*$", re.IGNORECASE)
_USUAL_QUANT = "Q4_K_M"
_USUAL_PROJECTORS = ("F16", "BF16", "F32")


def _speculates(flags: Flags) -> bool:
    chosen = flags.value("spec-type") or "none"
    return chosen != "none" or flags.has("model-draft", "hf-repo-draft", "spec-default")


def _search_space(flags: Flags) -> Space:
    """More slots are no default, as they divide the context between them."""
    # An embedder's input must fit in one physical batch, and so must some models' images.
    whole = _task(flags) != "generate" or flags.has("mmproj")
    least = (_number(flags, "ubatch-size") or 512) if whole else 0
    space = {"ubatch-size": tuple(str(size) for size in (128, 1024, 2048) if size > least)}
    # A quantised V cache needs flash attention.
    if (flags.value("cache-type-v") or "f16") in ("f16", "bf16", "f32"):
        space["flash-attn"] = ("on", "off")
    if flags.has("model-draft", "hf-repo-draft") or "draft" in (flags.value("spec-type") or ""):
        space["spec-draft-n-max"] = ("2", "4", "8")
    return {flag: values for flag, values in space.items() if values}


def _counters(page: Scrape) -> Counters:
    """It times no first token and counts no requests, and only older builds tell their cache's use."""
    tokens = page.total("llamacpp:tokens_predicted_total")
    return Counters(
        running=page.total("llamacpp:requests_processing"),
        queued=page.total("llamacpp:requests_deferred"),
        kv_cache_used=page.greatest("llamacpp:kv_cache_usage_ratio"),
        prompt_tokens=page.total("llamacpp:prompt_tokens_total"),
        output_tokens=tokens,
        unfinished_tokens=_unfinished_tokens(page),
        timed_tokens=tokens,
        decode_seconds=page.total("llamacpp:tokens_predicted_seconds_total"),
    )


def _unfinished_tokens(page: Scrape) -> int:
    with suppress(KeyError, IndexError, TypeError, ValueError):
        told = [slot["next_token"] for slot in page.documents["/slots"] if slot["is_processing"]]
        replies = [each[0] if isinstance(each, list) else each for each in told]
        # Until its first token, a slot shows the count of the reply before.
        return sum(int(each["n_decoded"]) for each in replies if each["has_next_token"])
    return 0


class _LlamaCpp(Engine):
    name = "llama.cpp"
    command = ("llama-server",)
    port = 8080
    rendezvous_port = 50052
    one_gpu_a_node = False
    takes_every_gpu = True
    disaggregates = False
    key_env = "LLAMA_API_KEY"
    apis = ("messages", "responses")
    env = MappingProxyType({})
    caches = MappingProxyType({"CUDA_CACHE_PATH": "cuda", "XDG_CACHE_HOME": "xdg"})
    phases = (
        (r"load_model: loading model", "loading weights"),
        (r"warming up the model with an empty run", "weights loaded"),
        (r"initializing slots", "starting the server"),
    )
    busy_metrics = ("llamacpp:requests_processing", "llamacpp:requests_deferred")
    work_metrics = ("llamacpp:n_decode_total", "llamacpp:tokens_predicted_total")
    meter = Meter(_counters, routes=("/slots",))
    ignore_eos = True
    # Random tokens can draw a reply that is not UTF-8, and it fails such a request.
    token_prompts = False
    default_template = ("/props", "{%- for message in messages -%}\n  {{- '<|im_start|>' + message.role")
    flush_path = None
    keeps_to_a_part = True
    share_of_free_memory = "fit-target"
    vocabulary = _VOCABULARY
    tunables = Tunables(_search_space, _speculates)
    # A flag that lacks its value swallows the first, and the server would start.
    rehearsal = DryRun(
        "llama-server",
        ("--version", "--version"),
        r'error: invalid argument: .*|error while handling argument "[^"]+": '
        r"(sto[a-z]+$|invalid value$|.*(has been removed|unknown value|[Uu]nsupported cache type)).*",
    )

    def gpus(self, tensor: int, pipeline: int, flags: Flags) -> tuple[int, int]:
        return tensor * pipeline, tensor * pipeline

    def check(self, shape: Shape, hardware: Hardware) -> tuple[str, ...]:
        if shape.nodes > 1:
            raise ValueError(
                f"required_nodes: preheat runs llama.cpp on one node, and this recipe takes {shape.nodes} "
                f"{hardware.name} nodes; ask for no more GPUs than one has, or set replicas for more copies"
            )
        if not hub_name(shape.model) and not shape.model.lower().endswith(".gguf"):
            raise ValueError(f"model: llama.cpp takes the path of a .gguf file, and {shape.model} is not one")
        if (first := _parts(shape.model)[0]) != shape.model:
            raise ValueError(f"model: name the first of the split files, {first}")
        return ()

    def with_drafts(self, flags: Flags, locate: Locate) -> Flags:
        return Flags(tuple(_located(flag, locate) for flag in flags), flags.engine)

    def launch(self, seat: Seat) -> Launch:
        program = posixpath.basename(seat.entrypoint[-1]) if seat.entrypoint else ""
        if program == "llama-cli":
            raise ValueError(
                "docker_image: this image starts llama-cli; use one whose tag begins with server"
            )
        flags = Flags(tuple(_with_files(seat)), seat.flags.engine)
        flags = flags.with_default("--alias", seat.shape.model).with_default("--metrics")
        # It takes no --flag=value.
        words = [word for flag in flags for word in (_spelt(flag), *flag.values)]
        # The makers' `full` images choose a program by their first argument.
        choice = ["--server"] if program == "tools.sh" else []
        return Launch((*choice, *words, "--host", seat.host, "--port", str(seat.port)), (seat.port,))

    def abilities(self, shape: Shape) -> Abilities:
        flags, task = shape.flags, _task(shape.flags)
        slots = 1 if flags.has("kv-unified") else _number(flags, "parallel") or 1
        return Abilities(
            model=(flags.value("served-model-name") or shape.model).split(",")[0].strip(),
            task=task,
            tools=task == "generate" and flags.has("jinja"),
            max_model_len=_number(flags, "ctx-size") // slots or None,
        )

    def with_part(self, flags: Flags, part: GpuPart) -> Flags:
        """To keep the rest free, it cuts the context and the layers on the GPU, unless `args` set them."""
        if flags.has("fit-target"):
            raise ValueError("args: gpu_memory_gb sets --fit-target at each launch; remove the flag")
        if part.of_gb is None:
            return flags
        return flags.with_default("--fit-target", str(max(round((part.of_gb - part.gb) * 1024), 0)))

    def unread_files(self, paths: Sequence[str], use: ModelUse) -> set[str]:
        flags = use.flags[0]
        read = [*_model_files(paths, use.variant, flags).values()] if use.is_model else []
        draft, quant = split_variant(flags.value("hf-repo-draft") or "")
        if draft.partition("@")[0] == use.repo:
            read.append(_chosen(paths, quant))
        return set(paths).difference(*map(_parts, read))

    def weight_parts(self, path: str) -> tuple[str, ...]:
        return _parts(path) if path.lower().endswith(".gguf") else ()

    def offloading_flag(self, flags: Flags) -> str | None:
        if given := next((name for name in _OFFLOADING if flags.has(name)), None):
            return given
        layers = flags.value("n-gpu-layers") or "auto"
        if layers.isdecimal():
            return "n-gpu-layers" if int(layers) < _ALL_LAYERS else None
        return "fit" if layers != "all" and flags.value("fit") != "off" else None


def _task(flags: Flags) -> Task:
    if flags.has("rerank") or flags.value("pooling") == "rank":
        return "rerank"
    return "embed" if flags.has("embeddings") else "generate"


def _number(flags: Flags, name: str) -> int:
    """0 for what llama.cpp chooses itself."""
    return int(value) if (value := flags.value(name) or "").isdecimal() else 0


def _spelt(flag: Flag) -> str:
    return "--alias" if flag.name == "served-model-name" else flag.spelling


def _located(flag: Flag, locate: Locate) -> Flag:
    """A draft's repo becomes `SNAPSHOT:QUANT`, as its file is known only from the pins."""
    if flag.name == "hf-repo-draft":
        repo, quant = split_variant(only_value(flag))
        if not hub_name(repo):
            raise ValueError(f"args: {flag.spelling} takes org/repo:QUANT, not {flag.values[0]!r}")
        return replace(flag, values=(f"{locate(repo, None) or repo}:{quant or ''}",))
    if flag.name in _NAME_A_FILE:
        names = only_value(flag).split(",")
        paths = ((name.startswith(("/", "~/")) and locate(name, None)) or name for name in names)
        return replace(flag, values=(",".join(paths),))
    return flag


def _with_files(seat: Seat) -> Iterator[Flag]:
    """Its flags, with the path of each file that was chosen from a repo."""
    files = {"model": seat.model_path}
    if hub_name(seat.shape.model):
        chosen = _model_files(seat.model_files, seat.shape.variant, seat.flags)
        files = {name: f"{seat.model_path}/{file}" for name, file in chosen.items()}
    elif len(_parts(seat.model_path)) != len(_parts(seat.shape.model)):
        raise ValueError("model_mount: llama.cpp finds split files by their own names; remove this key")
    if draft := seat.flags.value("hf-repo-draft"):
        snapshot, _, quant = draft.rpartition(":")
        files["model-draft"] = f"{snapshot}/{_chosen(seat.snapshots.get(snapshot, ()), quant)}"
    yield from (Flag(f"--{name}", (path,)) for name, path in files.items())
    yield from seat.flags.without(*files, "hf-repo-draft")


def _model_files(paths: Sequence[str], quant: str | None, flags: Flags) -> dict[str, str]:
    """The files of the model's own repo, by the flag that takes each."""
    files = {"model": _chosen(paths, quant)}
    projectors = [path for path in paths if "mmproj" in path.lower()]
    if _sets(projectors) and not flags.has("no-mmproj", "mmproj", "mmproj-url"):
        usual = (path for each in _USUAL_PROJECTORS for path in _matching(_sets(projectors), each))
        files["mmproj"] = next(usual, _sets(projectors)[0])
    for name in ("mmproj", "model-draft"):
        if (wanted := flags.value(name)) and not wanted.startswith(("/", "~/", "./")):
            files[name] = _one(_sets(projectors if name == "mmproj" else paths), wanted, paths)
    return files


def _chosen(paths: Sequence[str], quant: str | None) -> str:
    """A model's file, or the first of its split files."""
    models = [
        path for path in _sets(paths) if _NOT_A_MODEL.search(quant or "") or not _NOT_A_MODEL.search(path)
    ]
    return _one(models, quant or (_stem(models[0]) if len(models) == 1 else _USUAL_QUANT), paths)


def _one(among: Sequence[str], wanted: str, paths: Sequence[str]) -> str:
    if not paths:
        # Nothing is pinned yet.
        return f"{_stem(wanted)}.gguf"
    if not among:
        raise ValueError("it holds no GGUF file of that kind, and llama.cpp loads no other format")
    found = _matching(among, wanted)
    if len(found) > 1:
        raise ValueError(f"{wanted} fits {len(found)} of its files; name one of {_listed(found)}")
    if not found:
        raise ValueError(f"it has no {wanted}; name one of {_listed(among)}")
    if missing := [part for part in _parts(found[0]) if part not in paths]:
        raise ValueError(f"it lacks {missing[0]}, one of the split files of {wanted}")
    return found[0]


def _matching(files: Sequence[str], wanted: str) -> list[str]:
    """By the whole name, else by the quantisation, else by whole words: Q4_K is not Q4_K_M, nor F16 BF16."""
    name = _stem(wanted).lower()
    words = re.compile(rf"(?<![a-z0-9]){re.escape(name)}(?!\w)")
    return (
        [file for file in files if _stem(file).lower() == name]
        or [file for file in files if _label(file).lower() == name]
        or [file for file in files if words.search(_stem(file).lower())]
    )


def _listed(files: Sequence[str]) -> str:
    counts = Counter(_label(file).lower() for file in files)
    return ", ".join(_label(file) if counts[_label(file).lower()] == 1 else _stem(file) for file in files)


def _label(path: str) -> str:
    quant = _QUANT.search(_stem(posixpath.basename(path)))
    return quant[0] if quant else _stem(path)


def _stem(path: str) -> str:
    """Without a slash, so that it can follow the colon of `org/repo:QUANT`."""
    return re.sub(r"(?i)(-\d{5}-of-\d{5})?\.gguf$", "", path).replace("/", "-")


def _sets(paths: Sequence[str]) -> list[str]:
    """The GGUF files, with the first of split files standing for the rest."""
    return sorted({_parts(path, 1)[0] for path in paths if path.lower().endswith(".gguf")})


def _parts(path: str, most: int | None = None) -> tuple[str, ...]:
    split = _SPLIT.fullmatch(path)
    numbers = range(1, int(split[2]) + 1)[:most] if split else ()
    return tuple(f"{split[1]}-{number:05}-of-{split[2]}{split[3]}" for number in numbers if split) or (path,)


ENGINE = _LlamaCpp()
