"""Which services an apply may remove."""

import shutil
import subprocess

import pytest

from preheat.spec.serve_file import ServeFile
from preheat.state.records import Removal, ServiceState
from preheat.state.survey import Survey
from preheat.upkeep.apply.listing import Listing, Listings
from preheat.upkeep.apply.owner import Owner, repository_name

NOTHING = Survey({}, (), {}, {})


def git(folder, *words):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.invalid"]
    subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)


def identity(path, **keys):
    return Owner.of(ServeFile(**keys), path).identity


def test_a_file_is_known_by_its_name_or_else_by_where_it_is(tmp_path):
    (repo := tmp_path / "repo").mkdir()
    for name in ("serve.toml", "other.toml"):
        (repo / name).write_text("")
    shutil.copytree(repo, tmp_path / "copy")
    git(repo, "init")
    git(repo, "add", ".")
    git(repo, "commit", "-m", "Add the files")
    git(tmp_path, "clone", repo, "clone")
    first, clone, copy = (tmp_path / folder / "serve.toml" for folder in ("repo", "clone", "copy"))
    assert identity(first) == identity(clone) == identity(first, name="default")
    assert len({identity(first), identity(copy), identity(repo / "other.toml")}) == 3
    assert identity(first, name="team") == identity(copy, name="team") != identity(first, name="lab")


@pytest.mark.parametrize(
    "remote",
    [
        "git@example.com:team/models.git",
        "ssh://git@example.com:2222/team/models",
        "https://example.com/team/models/",
        "https://ci:a-token@example.com/team/models.git",
    ],
)
def test_a_repository_has_one_name_however_it_was_cloned(remote):
    assert repository_name(remote) == "example.com/team/models"


def listing(owner, at, *services, place=None):
    return Listing(owner=owner, places=(place or owner,), at=at, services=dict.fromkeys(services))


def listings(*copies):
    return Listings.of(Owner("ours", ("here",)), copies)


def test_only_the_newest_copy_of_its_own_listing_counts():
    found = listings(listing("ours", 2, "a", "b"), listing("ours", 1, "a", "c"), listing("theirs", 3, "d"))
    assert found.dropped(NOTHING, ["a"]) == ["b"]


def test_a_service_that_was_removed_and_deployed_again_by_hand_is_no_longer_the_files():
    again = ServiceState(service="a", removal=Removal(at=5, by="someone"))
    assert listings(listing("ours", 1, "a")).dropped(Survey({"a": again}, (), {}, {}), []) == []


@pytest.mark.parametrize(("place", "others"), [("elsewhere", ["theirs"]), ("here", [])])
def test_another_file_keeps_a_service_unless_it_is_this_one_under_an_earlier_name(place, others):
    found = listings(listing("theirs", 1, "a", place=place), listing("ours", 2, "a", place="here"))
    assert found.also_listing(NOTHING, "a") == others
