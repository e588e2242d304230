"""The operator's own cases, as probes."""

from __future__ import annotations

import functools
import re

from preheat.quality.probes.probe import Probe
from preheat.spec.quality import Case

_SHOWN = 100


def probe_of(case: Case) -> Probe:
    prompt = case.prompt or "\n".join(str(message.get("content") or "") for message in case.messages)
    wanted = ", ".join(filter(None, (case.tool, *case.expect, case.regex)))
    return Probe(
        prompt,
        case.max_tokens,
        ability="cases",
        check=functools.partial(_meets, case),
        messages=case.messages,
        documents=case.documents,
        tools=case.tools,
        tool=case.tool,
        expected=repr((case.expect, case.regex)),
        title=f"{case.name or prompt[-_SHOWN:]} (expects {wanted})",
    )


def _meets(case: Case, answer: str) -> bool:
    holds = all(words.casefold() in answer.casefold() for words in case.expect)
    return holds and (case.regex is None or re.search(case.regex, answer) is not None)
