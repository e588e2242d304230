"""Any text as a name that Docker and every filesystem accept."""

import hashlib
import re

from preheat.errors import InputError
from preheat.spec.values import CONTROL_CHARACTER

_LONGEST = 48


def slug(name: str) -> str:
    """A plain name stays as it is. Any other gets `--` and a hash, which no plain name holds."""
    if len(name) <= _LONGEST and re.fullmatch(r"[a-z0-9]+([._-][a-z0-9]+)*", name):
        return name
    readable = "-".join(re.findall(r"[a-z0-9]+", name.lower()))[:_LONGEST].rstrip("-") or "x"
    return f"{readable}--{hashlib.sha256(name.encode(errors='surrogatepass')).hexdigest()[:12]}"


def image_tag(image: str) -> str:
    """`registry.example/team/vllm:v1@sha256:…` is `vllm:v1`. With no tag, the digest's start stands in."""
    name, _, digest = image.partition("@")
    name = name.rpartition("/")[2]
    return f"{name}@{digest.removeprefix('sha256:')[:12]}" if digest and ":" not in name else name


def event_resource(*names: str) -> str:
    """What events are about, from a cluster's name and a service's. Triggers match on it."""
    return ".".join(["preheat.service", *map(slug, names)])


def checked_service(name: str) -> str:
    if not name.strip() or CONTROL_CHARACTER.search(name) or len(name) > 255:
        raise InputError(f"{name!r} cannot name a service", hint="Give --name one short line of text.")
    return name
