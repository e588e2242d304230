import shutil

import pytest

from preheat.errors import InputError, PreheatError, Refused
from preheat.gateway.keys import add_key, list_keys
from preheat.nodes.fleet import attempts

ODD = 'it\'s "a" $(key) [bold]/../模型'


def using(gateway, work, *arguments):
    with gateway.fleet() as fleet:
        return work(fleet, *arguments)


def added(gateway, name):
    return using(gateway, add_key, name).get_secret_value()


def names(gateway):
    return [key.name for key in using(gateway, list_keys)]


def test_keys_are_added_and_revoked_with_no_restart_and_never_stored(gateway):
    early = gateway.run("keys", "add", "early").expect(0).stdout.strip()
    gateway.run("gateway", "start").expect(0, f"{gateway.url}/v1")
    before = gateway.proxies().statuses.keys()
    key = gateway.run("keys", "add", ODD, "--json").expect(0).json["key"]
    assert [gateway.answers(each) for each in (early, key, None, key[:-1])] == [200, 200, 401, 401]
    assert not [path for path, data in gateway.files().items() if key.encode() in data]
    gateway.run("keys", "list").expect(0, ODD, "early")

    gateway.run("keys", "add", ODD).expect(2, f"there is already a key called {ODD}")
    gateway.run("keys", "revoke", "erly").expect(2, "no key called erly; did you mean early?")
    assert gateway.run("keys", "revoke", ODD, "--json").expect(0).json == {"revoked": ODD}
    again = added(gateway, ODD)
    assert [gateway.answers(each) for each in (early, key, again)] == [200, 401, 200]
    assert gateway.proxies().statuses.keys() == before


@pytest.mark.parametrize("name", ["", "  ", "two\nlines", "bell\a", "\udcff"])
def test_a_name_is_one_line_of_text(gateway, name):
    with pytest.raises(InputError, match="cannot name a key"):
        added(gateway, name)


def test_of_adds_at_once_none_is_lost_and_one_gets_a_name(gateway):
    outcomes = attempts(["a", "b", "c", "same", "same", "same"], lambda name: added(gateway, name))
    assert sum(isinstance(each, InputError) for each in outcomes) == 2
    assert names(gateway) == ["a", "b", "c", "same"]


def test_losing_its_node_loses_no_key_and_revives_none(gateway):
    kept, revoked = added(gateway, "kept"), added(gateway, "revoked")
    gateway.ensure()
    with gateway.unreachable("n2"):
        gateway.run("keys", "revoke", "revoked").expect(0, "not copied to n2")
        late = added(gateway, "late")
    gateway.close()
    shutil.rmtree(gateway.folder / "n1")
    with gateway.unreachable("n1"), pytest.raises(PreheatError, match="n1"):
        added(gateway, "unsafe")
    gateway.edit(node="n2")
    with gateway.unreachable("n1"):
        gateway.ensure()
    assert [gateway.answers(each) for each in (kept, late, revoked)] == [200, 200, 401]

    for path in gateway.folder.glob("n*/data/gateway/key-copies/*"):
        path.write_text("{damaged")
    assert names(gateway) == ["kept", "late"]


def test_keys_outlast_a_clusters_renaming_and_do_not_open_another_that_shares_a_node(new_gateway):
    ours, theirs = new_gateway("ours"), new_gateway("theirs")
    theirs.edit({"n1": {"data_dir": str(ours.folder / "n2/data")}})
    their_key = added(theirs, "alice")
    theirs.ensure()
    key = added(ours, "alice")
    ours.ensure()
    assert [theirs.answers(their_key), theirs.answers(key), ours.answers(their_key)] == [200, 401, 401]

    ours.name = "renamed"
    ours.edit()
    assert ours.ensure()
    assert (ours.answers(key), names(ours)) == (200, ["alice"])

    ours.edit(node="n2")
    for work in (ours.ensure, lambda: added(ours, "bob")):
        with pytest.raises(Refused, match="the gateway of cluster theirs runs from this data_dir"):
            work()
    ours.run("gateway", "stop").expect(0)
    assert (ours.answers(key), theirs.answers(their_key)) == (None, 200)
