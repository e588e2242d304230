"""Short names for the two sides of a comparison, taken from what differs between them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from preheat.bench.records import Result, Subject
from preheat.record import Record

LONGEST = 28
_DIGEST = 12
# They differ between any two services, and say nothing of how either runs.
_ADDRESSES = ("-host", "-port", "-addr", "-address", "-served-model-name", "-alias", "-api-key")

Pair = tuple[str | None, str | None]


class Labels(Record):
    a: str
    b: str


def labels_of(a: Result, b: Result) -> Labels:
    """From the most telling thing that is known of both sides, and differs."""
    for pair in _candidates(a, b):
        one, other = (" ".join((name or "").split()) for name in pair)
        if one and other and one != other:
            one, other = _shortened(one, other), _shortened(other, one)
            if one != other:
                return Labels(a=one, b=other)
    return Labels(a="first", b="second")


def _candidates(first: Result, second: Result) -> Iterator[Pair]:
    a, b = first.subject, second.subject
    yield from _references(a.model, b.model)
    yield a.engine, b.engine
    # A bare URL has no flags, which does not mean that they are unset.
    flags = list(_settings(_flags(a), _flags(b))) if a.service and b.service else []
    yield from (pair for pair in flags if "quantization" in pair[0].split()[:2])
    yield from _references((a.image or "").partition("@")[0], (b.image or "").partition("@")[0])
    yield _hash("image", a.image_digest), _hash("image", b.image_digest)
    yield from flags
    if a.service and b.service:
        yield from _settings(a.env, b.env)
    for repo, commit in a.model_commits.items():
        yield _hash("commit", commit), _hash("commit", b.model_commits.get(repo))
    yield a.hardware, b.hardware
    yield a.gpu_model, b.gpu_model
    if a.gpus and b.gpus:
        yield f"{a.gpus} GPU{'s' * (a.gpus > 1)}", f"{b.gpus} GPU{'s' * (b.gpus > 1)}"
    if first.points and second.points:
        yield f"{first.settings.dataset} dataset", f"{second.settings.dataset} dataset"
        yield f"{first.settings.tool} tool", f"{second.settings.tool} tool"
    yield a.service, b.service
    yield a.release, b.release
    yield a.name.rpartition("://")[2], b.name.rpartition("://")[2]
    yield f"{first.measured_at:%Y-%m-%d %H:%M:%S}", f"{second.measured_at:%Y-%m-%d %H:%M:%S}"


def _references(one: str, other: str) -> Iterator[Pair]:
    """Of `owner/name:tag`, the least that tells two apart. A model's tag is its quantisation."""
    ends = one.rstrip("/").rpartition("/")[2], other.rstrip("/").rpartition("/")[2]
    (name, _, tag), (other_name, _, other_tag) = (end.partition(":") for end in ends)
    if name == other_name:
        yield tag, other_tag
    yield ends[0].removesuffix(".gguf"), ends[1].removesuffix(".gguf")
    yield one, other


def _hash(kind: str, digest: str | None) -> str | None:
    return digest and f"{kind} {digest.rpartition(':')[2][:_DIGEST]}"


def _flags(subject: Subject) -> dict[str, str]:
    flags = subject.flags.items()
    return {flag.replace("--", "", 1): value for flag, value in flags if not flag.endswith(_ADDRESSES)}


def _settings(ours: Mapping[str, str], theirs: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    def said(name: str, values: Mapping[str, str]) -> str:
        return f"{name} {values[name]}" if name in values else f"no {name}"

    return ((said(name, ours), said(name, theirs)) for name in {**ours, **theirs})


def _shortened(text: str, other: str) -> str:
    """It keeps the place where the two begin to differ, and the end too if that is near."""
    if len(text) <= LONGEST:
        return text
    shared = next((at for at, letter in enumerate(text) if letter != other[at : at + 1]), len(text))
    if shared < LONGEST // 2:
        return text[: LONGEST - 1] + "…"
    if len(text) - shared < LONGEST - 1:
        return "…" + text[1 - LONGEST :]
    start = shared - LONGEST // 2
    return "…" + text[start : start + LONGEST - 2] + "…"
