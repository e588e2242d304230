"""Keys and tokens that a file spells out, which a recipe never stores."""

from __future__ import annotations

from typing import Any

from preheat.secrets import API_KEY, HUB_TOKEN
from preheat.spec.flags import Flags

_HUB_VARIABLES = (HUB_TOKEN, "HUGGING_FACE_HUB_TOKEN")
_KEY_VARIABLES = ("VLLM_API_KEY", "LLAMA_API_KEY")
SECRET_VARIABLES = (*_HUB_VARIABLES, *_KEY_VARIABLES)


def withhold_secrets(keys: dict[str, Any], notes: list[str]) -> None:
    flags, env = Flags.parse(keys["args"]), keys["env"]
    for name in _HUB_VARIABLES:
        if env.pop(name, None) is not None:
            notes.append(f"left out env.{name}: preheat fetches the weights, with your own {HUB_TOKEN}")
    written = [env.pop(name, None) for name in _KEY_VARIABLES]
    if any(written) or flags.has("api-key"):
        keys["args"] = list(flags.without("api-key").words)
        # The reference makes a deploy refuse to serve without a key, as the author meant it to have one.
        env[API_KEY] = {"secret": API_KEY}
        notes.append(f"the API key is not copied; export {API_KEY} before you deploy")
