import uuid

import pytest

from preheat.blocks.cluster import ClusterBlock
from preheat.blocks.credentials import CredentialsBlock
from preheat.blocks.upgrading import upgrade_blocks
from preheat.errors import InputError, Refused
from preheat.server.stored import find_cluster, find_secrets
from preheat.spec.cluster import Cluster
from tests.upgrade.stored_blocks import CLUSTER, CREDENTIALS, shown, store_as, stored_by

SECRETS = {"MINE": "made-up value", "LINES": "one\ntwo\n"}
MANY = {f"KEY_{number}": f"made-up {number}" for number in range(14)}


@pytest.fixture
def name(prefect_server, tmp_path, monkeypatch):
    monkeypatch.setenv("PREHEAT_HOME", str(tmp_path))
    return f"rack-{uuid.uuid4().hex[:8]}"


def secrets_of(server, name, keys):
    found = find_secrets(name, find_cluster("local"), server)
    return {key: found.held_by(name, key) for key in keys}


def save_as_the_editor_does(server, document):
    update = {"data": document["data"], "merge_existing_data": False}
    server.request("PATCH", f"/block_documents/{document['id']}", update)


@pytest.mark.parametrize("release", ["0a2a1ea", "01432fe"])
def test_stored_blocks_open_whole_before_and_after_they_move_to_the_new_forms(prefect_server, name, release):
    store_as(release, prefect_server, name)
    cluster = Cluster.model_validate(stored_by(release)[CLUSTER]["data"])

    def check():
        assert find_cluster(name, prefect_server) == cluster
        assert dict(ClusterBlock.load(name)) == dict(cluster)
        assert secrets_of(prefect_server, name, [*SECRETS, "HF_TOKEN"]) == SECRETS | {
            "HF_TOKEN": "made-up-token"
        }
        assert CredentialsBlock.load(name).secrets.get_secret_value() == SECRETS

    check()
    upgrade_blocks(prefect_server)
    assert name not in upgrade_blocks(prefect_server)
    for kind in (CLUSTER, CREDENTIALS):
        document = shown(prefect_server, kind, name)
        assert "made-up" not in str(document) and "not-a-real-password" not in str(document)
        save_as_the_editor_does(prefect_server, document)
    check()
    assert shown(prefect_server, CLUSTER, name)["data"]["env"][2] == {
        "name": "TOKEN",
        "kind": "secret",
        "value": "MINE",
    }


@pytest.mark.parametrize("by_python", [False, True])
def test_the_form_grows_to_hold_every_secret_and_never_shows_one(prefect_server, name, by_python):
    if by_python:
        CredentialsBlock(secrets=MANY).save(name)
    else:
        store_as("0a2a1ea", prefect_server, name, {CREDENTIALS: {"secrets": MANY}})
    assert "made-up" not in str(shown(prefect_server, CREDENTIALS, name))
    upgrade_blocks(prefect_server)
    document = shown(prefect_server, CREDENTIALS, name)
    assert "made-up" not in str(document)
    assert [row["name"] for row in document["data"]["other_secrets"].values()] == list(MANY)
    assert len(document["block_schema"]["fields"]["properties"]["other_secrets"]["properties"]) == 18
    save_as_the_editor_does(prefect_server, document)
    assert secrets_of(prefect_server, name, MANY) == MANY

    block = CredentialsBlock.load(name)
    block.secrets = {"ONLY": "made-up"}
    block.save(overwrite=True)
    assert CredentialsBlock.load(name).secrets.get_secret_value() == {"ONLY": "made-up"}


def test_an_editor_that_was_opened_before_the_move_cannot_save_its_stars(prefect_server, name):
    store_as("01432fe", prefect_server, name)
    document = shown(prefect_server, CREDENTIALS, name)
    upgrade_blocks(prefect_server)
    with pytest.raises(Refused):
        save_as_the_editor_does(prefect_server, document)
    assert secrets_of(prefect_server, name, SECRETS) == SECRETS


def test_a_variable_that_no_row_can_hold_is_left_for_a_run_to_explain(prefect_server, name):
    env = {"TOKEN": {"secrte": "MINE"}}
    store_as("0a2a1ea", prefect_server, name, {CLUSTER: {"env": env}})
    upgrade_blocks(prefect_server)
    assert shown(prefect_server, CLUSTER, name)["data"]["env"] == env
    with pytest.raises(InputError, match="Environment variables > TOKEN"):
        find_cluster(name, prefect_server)


def test_a_later_releases_blocks_are_left_alone(prefect_server, name):
    store_as("01432fe", prefect_server, name, fields={"preheat_form": 1000})
    assert name not in upgrade_blocks(prefect_server)
