from pathlib import Path

from rich.cells import cell_len

from preheat.cli.history import show
from preheat.state.differences import with_changes
from preheat.state.records import Event, Rejection, ServiceState
from preheat.state.status.history import history_of
from preheat.state.survey import Survey
from tests.unit.state.scene import event, record, release

ONE, TWO, THREE = (release(name, image="same") for name in ("one", "two", "three"))


def history(state, *archived):
    return history_of(
        Survey({"svc": state}, (), {}, {}), "svc", {"svc": {each.id: each for each in archived}}
    )


def changes(found):
    return [list(map(str, each.changes)) for each in found.events]


def test_a_record_of_the_first_format_tells_what_its_releases_changed():
    stored = Path(__file__).parents[2] / "nodes" / "state-format-1.json"
    found = history(ServiceState.model_validate_json(stored.read_text()))
    assert changes(found) == [[], ["image: registry.example/standin:1 -> registry.example/standin:2"], []]


def test_each_release_is_compared_with_the_one_that_served_before_it():
    events = (
        event(1, "deployed", ONE),
        event(2, "deployed", TWO),
        event(3, "rolled_back", THREE, action="deploy"),
        event(4, "started", TWO),
        event(5, "rolled_back", ONE),
        event(6, "deployed", THREE, key_change="added"),
    )
    assert changes(history(record(THREE, previous=ONE, history=events), TWO)) == [
        [],
        ["env VERSION: one -> two"],
        [],
        [],
        ["env VERSION: two -> one"],
        ["API key: (none) -> set", "env VERSION: one -> three"],
    ]


def test_a_release_that_is_missing_from_the_archive_is_not_guessed_at():
    events = (event(1, "deployed", ONE), event(2, "deployed", TWO), event(3, "deployed", THREE))
    assert changes(history(record(THREE, history=events), ONE)) == [[], [], []]


def test_the_changes_that_an_event_keeps_outrank_the_archive():
    kept = with_changes(event(2, "deployed", TWO), ONE, TWO)
    events = (event(1, "deployed", ONE), Event.model_validate_json(kept.model_dump_json()))
    moved_since = release("two", nodes="n2 n3", image="same")
    assert changes(history(record(moved_since, history=events), ONE))[1] == ["env VERSION: one -> two"]


def test_it_fits_80_columns_and_loses_no_text(capsys):
    old = release("20261225-075629-0219", like="界" * 90, image="a" * 64)
    new = release("20261225-075638-6a82", like="[bold]x\x1b[2J", image="b" * 64)
    why = "rank 1 exited: " + "/very/long" * 20 + "\n\tand more"
    failed = event(
        3, "rolled_back", old, action="rollback", message=why, downtime_s=754, downtime_exact=False
    )
    events = (
        event(1, "deployed", old),
        event(2, "deployed", new),
        failed.model_copy(update={"by": "o" * 70}),
    )
    rejected = {new.image_digest: Rejection(at=0, reason=why)}
    show(history(record(new, previous=old, history=events, rejected=rejected)))
    out = capsys.readouterr().out
    assert max(map(cell_len, out.splitlines())) <= 80
    assert f"rollback failed, rolled back  {old.id} previous\n" in out and new.image_digest in out
    whole = "".join(out.split())
    assert "界" * 90 in whole and whole.count("".join(why.split())) == 2
    assert "[bold]x" in whole and "\x1b" not in whole
