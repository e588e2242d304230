"""What differs between two releases of a service, in the words of its recipe. It reaches no node."""

from __future__ import annotations

import difflib
import hashlib
import itertools
import re
from collections.abc import Iterable, Iterator
from urllib.parse import urlsplit

from preheat.planning.plan import Plan
from preheat.record import Record
from preheat.spec.flags import Flags
from preheat.state import release_settings as settings
from preheat.state.api_key import key_change
from preheat.state.records import Event, KeyChange, Release
from preheat.state.release_settings import Settings

API_KEY_ENTRY = "API key"
_LONGEST_KEPT = 500
_HIDDEN = "********"
_SECRET_VARIABLE = re.compile(
    r"env (.*_)?(\w*KEY|TOKEN|SECRET|PASS(WORD|WD|PHRASE)?|CREDENTIALS?|AUTH)$", re.IGNORECASE
)
_SECRET_FLAG = re.compile(r"--(.*-)?(key|(hf|auth|access|api)-token|secret|password)$")
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/@\s]+(?=@)")
_KEY_WORDS = {"added": (None, "set"), "changed": ("the old key", "a new key"), "removed": ("set", None)}


class Difference(Record):
    what: str
    before: str | None
    """None where it was not set."""
    after: str | None
    restarts: bool
    """Whether the ranks must be launched again for it."""

    def __str__(self) -> str:
        return f"{self.what}: {_shown(self.before)} -> {_shown(self.after)}"


def between(before: Release, after: Release) -> tuple[Difference, ...]:
    """Some entry `restarts` exactly when the two do not launch alike. No entry holds a secret."""
    relaunches = not before.plan.launches_as(after.plan)
    key = key_difference(key_change(before.plan.api, after.plan.api))
    found = [*_image(before, after), *_models(before, after), *key]
    if relaunches:
        found += [*_launch(before, after), *_mods(before, after), *_place(before, after)]
    if relaunches and not any(each.restarts for each in found):
        found += _unexplained(before.plan, after.plan)
    found += _unlaunched(before, after)
    return tuple(each.model_copy(update={"restarts": each.restarts and relaunches}) for each in found)


def with_changes(event: Event, before: Release | None, after: Release) -> Event:
    """The event keeps what its switch changed, since the archive has only each release's last place."""
    found = between(before, after) if before else ()
    return event.model_copy(update={"changes": [_clipped(each).model_dump() for each in found]})


def _clipped(difference: Difference) -> Difference:
    values = {"before": difference.before, "after": difference.after}
    long = {
        side: f"{value[:_LONGEST_KEPT]}…" for side, value in values.items() if value and value[_LONGEST_KEPT:]
    }
    return difference.model_copy(update=long)


def _image(before: Release, after: Release) -> Iterator[Difference]:
    names, digests = (before.plan.image, after.plan.image), (before.image_digest, after.image_digest)
    moved = digests[0] != digests[1]
    if names[0] != names[1]:
        yield _entry("image", *names, restarts=moved)
    elif moved and names[0]:
        yield _entry("image", *(f"{names[0]} ({_short(digest or 'not pinned')})" for digest in digests))


def _models(before: Release, after: Release) -> Iterator[Difference]:
    """A draft, an adapter or a tokenizer that comes or goes does so with its flag."""
    old, new = ({pin.repo: pin.commit for pin in each.pins.models} for each in (before, after))
    names = [each.plan.model for each in (before, after)]
    main = [_main_repo(each.plan) for each in (before, after)]
    for repo in (repo for repo in old if new.get(repo, old[repo]) != old[repo]):
        if main == [repo, repo]:
            names = [
                f"{name} ({commits[repo][:12]})" for name, commits in zip(names, (old, new), strict=True)
            ]
        elif repo not in main:
            yield _entry(f"commit of {repo}", old[repo][:12], new[repo][:12])
    if names[0] != names[1]:
        bare = {each.plan.model.partition("@")[0] for each in (before, after)}
        same = len(bare) == 1 and main[0] is not None and old.get(main[0]) == new.get(main[0])
        yield _entry("model", *names, restarts=not same)


def _main_repo(plan: Plan) -> str | None:
    return None if plan.layouts[0].model_path or not plan.weights else plan.weights[0].repo


def key_difference(change: KeyChange | None) -> tuple[Difference, ...]:
    return (_entry(API_KEY_ENTRY, *_KEY_WORDS[change]),) if change else ()


def _launch(before: Release, after: Release) -> Iterator[Difference]:
    kinds = [
        {"engine": plan.engine, "hardware": plan.hardware, "runtime": plan.runtime}
        for plan in (before.plan, after.plan)
    ]
    yield from _changed(*kinds)
    yield from _changed(*(settings.flags_of(each.recipe.recipe) for each in (before, after)))
    # Another engine or other hardware brings defaults of its own, which nobody chose one by one.
    yield from _env(before, after, only_written=kinds[0] != kinds[1])
    yield from _changed(settings.container_of(before), settings.container_of(after))


def _env(before: Release, after: Release, only_written: bool) -> Iterator[Difference]:
    written = settings.written_env(before.recipe.recipe) | settings.written_env(after.recipe.recipe)
    derived = {*settings.derived_env(before.plan), *settings.derived_env(after.plan)}
    for each in _changed(settings.env_of(before), settings.env_of(after)):
        if each.what in written or not (only_written or each.what.rpartition(" ")[2] in derived):
            yield each


def _mods(before: Release, after: Release) -> Iterator[Difference]:
    old, new = ([mod.command for mod in each.recipe.recipe.mods.commands] for each in (before, after))
    for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        pairs = itertools.zip_longest(old[start:end], new[new_start:new_end])
        yield from (_entry("mod", *pair) for pair in pairs if kind != "equal")
    digests = [each.recipe.mods_digest for each in (before, after)]
    if digests[0] != digests[1] and (all(digests) or old == new):
        yield _entry("files in mods/", *(digest and _short(digest) for digest in digests))


def _place(before: Release, after: Release) -> Iterator[Difference]:
    old, new = before.plan, after.plan
    if not _on_the_same_nodes(before, after):
        yield _entry("nodes", ", ".join(old.nodes), ", ".join(new.nodes))
    yield from _changed({"GPUs": settings.gpus_of(old)}, {"GPUs": settings.gpus_of(new)})
    groups = [", ".join(dict.fromkeys(r.group for r in plan.ranks if r.group)) for plan in (old, new)]
    if groups[0] != groups[1]:
        yield _entry("groups", groups[0] or None, groups[1] or None)
    hidden = settings.is_behind_gateway(old) or settings.is_behind_gateway(new)
    yield from _changed(settings.listening_of(before, hidden), settings.listening_of(after, hidden))


def _on_the_same_nodes(before: Release, after: Release) -> bool:
    """A node that was renamed is the same node."""
    old, new = ([each.node_ids.get(name) for name in each.plan.nodes] for each in (before, after))
    first = [[each.plan.former_names.get(name, name) for name in each.plan.nodes] for each in (before, after)]
    return before.plan.nodes == after.plan.nodes or first[0] == first[1] or (all(old) and old == new)


def _unlaunched(before: Release, after: Release) -> Iterator[Difference]:
    old, new = (settings.unlaunched_of(each.recipe) for each in (before, after))
    yield from _changed(old, new, restarts=False)
    if before.recipe.cases != after.recipe.cases and old.get("quality.cases") == new.get("quality.cases"):
        yield _entry("quality.cases", _cases(before), _cases(after), restarts=False)


def _cases(release: Release) -> str:
    cases = release.recipe.cases
    digest = hashlib.sha256("".join(case.model_dump_json() for case in cases).encode()).hexdigest()
    return f"{len(cases)} case{'s' * (len(cases) != 1)} ({digest[:8]})"


def _unexplained(before: Plan, after: Plan) -> list[Difference]:
    """The recipe reads the same, so the cause is in the cluster file, on a node, or in how it is written."""
    for view in (_ports, _ranks, _command):
        if found := list(_changed(view(before), view(after))):
            return found
    return [_entry("plan", before.fingerprint[:12], after.fingerprint[:12])]


def _ports(plan: Plan) -> Settings:
    return {"port": str(urlsplit(plan.api.url).port)}


def _ranks(plan: Plan) -> Settings:
    return settings.agreed(
        {
            f"rank {rank.label}": settings.named_flags(Flags.parse(rank.args, plan.engine))
            | {f"env {name}": value for name, value in rank.env.items()}
            | {f"mount {mount.container}": mount.host for mount in rank.mounts}
            | settings.in_words({"entrypoint": rank.entrypoint, "docker": rank.options})
            for rank in plan.ranks
        }
    )


def _command(plan: Plan) -> Settings:
    """The same flags in another order or spelling are another command."""
    flags = [flag for flag in Flags.parse(plan.ranks[0].args, plan.engine) if flag.spelling]
    return {"flags as written": " ".join(flag.spelling + "=" * flag.joined for flag in flags)}


def _changed(old: Settings, new: Settings, *, restarts: bool = True) -> Iterable[Difference]:
    names = (name for name in old | new if old.get(name) != new.get(name))
    return [_entry(name, old.get(name), new.get(name), restarts=restarts) for name in names]


def _entry(what: str, before: str | None, after: str | None, *, restarts: bool = True) -> Difference:
    old, new = _without_secrets(what, before), _without_secrets(what, after)
    if old == new:
        new = f"{new} (changed)"
    return Difference(what=what, before=old, after=new, restarts=restarts)


def _without_secrets(what: str, value: str | None) -> str | None:
    """A recipe should name its secrets, and some hold one all the same."""
    if not value or value.startswith("the secret "):
        return value
    if _SECRET_VARIABLE.search(what) or _SECRET_FLAG.search(what):
        return _HIDDEN
    return _LOGIN_IN_URL.sub(_HIDDEN, value)


def _short(digest: str) -> str:
    return digest.removeprefix("sha256:")[:12]


def _shown(value: str | None) -> str:
    if value is None:
        return "(none)"
    return value if value.strip() and value.isprintable() else repr(value)
