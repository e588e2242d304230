"""The operator's own cases, as probes."""

from __future__ import annotations

import functools
import re

from preheat.quality.probes.probe import Probe
from preheat.spec.quality import Case


def probe_of(case: Case) -> Probe:
    return Probe(
        case.prompt or "\n".join(str(message.get("content") or "") for message in case.messages),
        case.max_tokens,
        ability="cases",
        check=functools.partial(_meets, case),
        messages=case.messages,
        documents=case.documents,
        tools=case.tools,
        tool=case.tool,
        expected=repr((case.expect, case.regex)),
        title=case.name,
    )


def _meets(case: Case, answer: str) -> bool:
    holds = all(words.casefold() in answer.casefold() for words in case.expect)
    return holds and (case.regex is None or re.search(case.regex, answer) is not None)
