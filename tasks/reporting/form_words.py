"""Messages for whoever started a run from a form, and so has neither flags nor an environment."""

from __future__ import annotations

import re

from preheat import secrets
from preheat.tasks.reporting.origin import is_read_in_the_ui

FIELDS = {
    **{
        f"--{name}": name.replace("-", " ").capitalize()
        for name in (
            *("accept-drift", "cluster", "env", "force", "fresh", "image", "keep-image", "model", "no-bench"),
            *("nodes", "promote", "replace", "set", "takeover", "update-model", "workload"),
        )
    },
    "--limit": "Limits",
    "--name": "Service",
    "--to": "To release",
    "--try": "Tries",
    "--url": "URL",
}
SECRETS = {
    secrets.HUB_TOKEN: "Hugging Face token",
    secrets.API_KEY: "API key",
    secrets.REGISTRY_USER: "Registry user",
    secrets.REGISTRY_PASSWORD: "Registry password",
    secrets.SSH_KEY: "SSH key",
    secrets.SSH_PASSPHRASE: "SSH passphrase",
}

_FLAG = rf"(?:{'|'.join(FIELDS)})(?![\w-])"
_SECRET = rf"\b(?:{'|'.join(SECRETS)})\b"
_COMMAND = re.compile(r"(`(?!--)[^`]+`)")
# An engine's error may quote a flag of the same name, so only the ways in which preheat words one count.
_LEAD = r"(?:^|(?<=[.;] )|(?i:\b(?:give|use|with|without|needs|add|and|or|but|in) ))"
_REWORDINGS = (
    (rf"`({_FLAG}[^`]*)`", r"\1"),
    (rf"\b([Pp])ass (?={_FLAG})", lambda m: "Use " if m[1] == "P" else "use "),
    (rf"({_FLAG}) (?={_FLAG})", r"\1 and "),
    (rf"another ({_FLAG})", r"another name in \1"),
    (r"\bwrite --set=(\S+=\w+)", r"write \1"),
    (r"\bthe command line(?=: )", "the form"),
    # It is one of llama.cpp's flags too.
    (r"^--parallel (?=should be 1 or more)", 'the field "Parallel" '),
    (r"^--set (\S+) should", r"\1 in --set should"),
    (rf"({_LEAD})(--set|--try) ('[^']*'|\S+=\S*[^\s.,])", lambda m: f"{m[1]}{m[3]} in {m[2]}"),
    (r"\b([Uu]se) --takeover (\S*[^\s.,])", r"\1 \2 in --takeover"),
    (
        rf"({_LEAD}|(?<=: )(?={_FLAG}(?::| names | takes )))({_FLAG})",
        lambda m: f'{m[1]}the field "{FIELDS[m[2]]}"',
    ),
    (rf"Export ({_SECRET}), or add it to the credentials block", r"Fill in \1"),
    (
        r"Export (\S+), or add it to the credentials block",
        r'Add \1 to "Other secrets" in the credentials block',
    ),
    (r"Export the service's key as ", "Put the service's key in "),
    (rf"\b([Ee])xport (?={_SECRET})", lambda m: "Fill in " if m[1] == "E" else "fill in "),
    (r"\band export (\w+)$", r'and add \1 to "Other secrets" in the credentials block'),
    (rf"the ({_SECRET}) that you export", r"\1"),
    (rf'(?:the secret |(?<![".$]))({_SECRET})(?!=)', lambda m: f'"{SECRETS[m[1]]}" in the credentials block'),
    (r' in the credentials block (and "[^"]+" in the credentials block)', r" \1"),
    (r"(?:^|(?<=\. ))the field", "The field"),
)


def in_form_words(text: str) -> str:
    """A whole command in backticks stays as it is, since it can still be pasted."""
    commands = _COMMAND.findall(text)
    rest = _COMMAND.sub("\0", text.replace("\0", ""))
    for pattern, words in _REWORDINGS:
        rest = re.sub(pattern, words, rest)
    return re.sub("\0", lambda _: commands.pop(0), rest)


def for_its_reader(text: str) -> str:
    return in_form_words(text) if is_read_in_the_ui() else text
