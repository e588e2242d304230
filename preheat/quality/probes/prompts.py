"""Open prompts, whose log-probabilities show drift. They are short, for the sake of slow engines."""

from __future__ import annotations

from preheat.quality.probes.probe import Probe

_OPENINGS = (
    "The keeper climbed the lighthouse stairs, and at the top she found",
    "def count_words(path):\n    with open(path) as file:\n",
    "Bread rises because yeast turns sugar into",
    "Dear Ms Okafor, thank you for your letter. We regret that",
    "To sharpen a kitchen knife safely, begin by",
    "SELECT name, SUM(total) FROM orders JOIN",
    "Am Morgen ging der alte Mann zum Markt, um",
    "The council voted on Tuesday to close the old bridge after",
    "A prime number has no divisors except",
    "Three things to pack for a week in the mountains:\n1.",
    "The patient came in with a dry cough and",
    "Compared with a bicycle, a train is",
)
_QUESTIONS = (
    "Tell me about foxes.",
    "Write a Python function that reverses a string.",
    "Why is the sea salty?",
    "How do I boil an egg?",
    "Explique en français ce qu'est un volcan.",
    "Give me advice for a first day at work.",
    "What does a compiler do?",
    "Describe autumn in two sentences.",
    "请用中文介绍一下茶。",
    "Is it better to rent or to buy a home?",
    "List some animals that live in rivers.",
    "Write a polite note to cancel a meeting.",
)


def openings(sanity: bool) -> list[Probe]:
    """A model that was tuned to chat may babble without its template, so only a base model's are judged."""
    panel = "short" if sanity else None
    return [Probe(text, 12, chat=False, group="text", panel=panel) for text in _OPENINGS]


def questions(sanity: bool) -> list[Probe]:
    """The first is asked however slow the engine is, so its answer is the shortest."""
    panel = "short" if sanity else None
    return [Probe(text, 20 if n else 6, group="chat", panel=panel) for n, text in enumerate(_QUESTIONS)]
