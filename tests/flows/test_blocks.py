import os
import subprocess
import sys
import uuid

import paramiko
import pytest

from preheat.blocks.cluster import ClusterBlock
from preheat.blocks.credentials import CredentialsBlock
from preheat.blocks.lookup import find_cluster, find_secrets
from preheat.blocks.saving import save_if_file_changed
from preheat.cli.cluster_save import save
from preheat.errors import InputError
from preheat.spec.loading import load_cluster, saved_cluster_file

CLUSTER = """
hardware = "h100"
ssh = {user = "ops", key_file = "keys/id"}
env = {EMPTY = "", TOKEN = {secret = "MINE"}, PORT = {from = "port"}}
nodes = [{host = "n1.invalid", port = 2222}, {host = "n2.invalid", nccl = {gid_index = 0}}]
"""


@pytest.fixture
def name(prefect_server, tmp_path, monkeypatch):
    monkeypatch.setenv("PREHEAT_HOME", str(tmp_path / "home"))
    return f"rack-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def file(name, tmp_path):
    path = tmp_path / f"{name}.toml"
    path.write_text(CLUSTER)
    return path


def edit_as_the_ui_does(server, name, data):
    block = server.request("GET", f"/block_types/slug/preheat-cluster/block_documents/name/{name}")
    server.request("PATCH", f"/block_documents/{block['id']}", {"data": data})


def test_a_saved_cluster_comes_back_as_it_was(name, file):
    save(str(file))
    assert find_cluster(name) == load_cluster(file) == load_cluster(name)
    assert ClusterBlock.load(name).node("n1.invalid").ssh.port == 2222


def test_a_saved_cluster_keeps_each_nodes_hardware_and_the_form_offers_the_types(name, file):
    file.write_text(CLUSTER.replace("port = 2222", 'hardware = "l40s", gpus_per_node = 2'))
    save(str(file))
    first, second = map(find_cluster(name).node, ("n1.invalid", "n2.invalid"))
    assert (first.hardware, first.slots, second.hardware, second.slots) == ("l40s", 2, "h100", 8)
    assert (
        "nvidia"
        in ClusterBlock.model_json_schema()["definitions"]["NodeEntry"]["properties"]["hardware"]["enum"]
    )


def test_a_saved_cluster_has_a_gateway_only_while_its_file_has_the_table(prefect_server, name, file):
    for table in ("[gateway]", '[gateway]\nnode = "n2.invalid"\nhold = "1m"\nopen = true', ""):
        file.write_text(CLUSTER + table)
        save(str(file))
        assert find_cluster(name) == load_cluster(file) == load_cluster(name)
        assert bool(load_cluster(name).gateway) == bool(table)
    edit_as_the_ui_does(prefect_server, name, {"gateway": {"node": "", "port": 4000, "image": None}})
    assert find_cluster(name).gateway_node == load_cluster(name).gateway_node == "n1.invalid"


def test_an_edit_in_the_ui_reaches_commands_that_never_import_prefect(prefect_server, name, file):
    save(str(file))
    edit_as_the_ui_does(prefect_server, name, {"hardware": "b200", "build_node": ""})
    script = (
        "import sys; from preheat.server.stored import find_cluster;"
        "print(find_cluster(sys.argv[1]).hardware, 'prefect' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, name], text=True) == "b200 False\n"
    assert load_cluster(name).hardware == "b200"


def test_a_mistake_made_in_the_ui_names_the_block_and_the_field(prefect_server, name, file):
    save(str(file))
    edit_as_the_ui_does(prefect_server, name, {"data_dir": "relative"})
    with pytest.raises(InputError, match=f"the cluster block {name}: Data folder: "):
        find_cluster(name)


def test_serving_again_keeps_an_edit_until_the_file_changes(prefect_server, name, file):
    assert save_if_file_changed(name, load_cluster(file))
    edit_as_the_ui_does(prefect_server, name, {"hardware": "b200"})
    assert not save_if_file_changed(name, load_cluster(file))
    assert find_cluster(name).hardware == "b200"
    file.write_text(CLUSTER.replace("h100", "h200").replace('EMPTY = "", ', ""))
    assert save_if_file_changed(name, load_cluster(file))
    assert find_cluster(name) == load_cluster(file)


def test_a_file_that_a_person_put_among_the_saved_ones_is_not_overwritten(name, file):
    saved_cluster_file(name).parent.mkdir(parents=True)
    saved_cluster_file(name).write_text("# mine" + CLUSTER)
    save(str(file))
    assert saved_cluster_file(name).read_text() == "# mine" + CLUSTER


def test_a_cluster_uses_the_credentials_that_have_its_name(name, file, monkeypatch):
    monkeypatch.delenv("HF_TOKEN", raising=False)
    cluster = load_cluster(file)
    assert find_secrets(None, cluster).get("MINE") is None
    CredentialsBlock(hf_token="hf_stored", secrets={"MINE": "my value"}).save(name)
    secrets = find_secrets(None, cluster)
    assert secrets.require("MINE").get_secret_value() == "my value"
    assert secrets.scrub("sent hf_stored") == "sent ********"
    with pytest.raises(InputError, match="no credentials block called absent"):
        find_secrets("absent", cluster)


def test_a_key_that_lost_its_line_breaks_in_the_form_still_loads(name, file, tmp_path):
    key, path = paramiko.ECDSAKey.generate(), tmp_path / "key"
    key.write_private_key_file(os.fspath(path))
    CredentialsBlock(ssh_key=path.read_text().replace("\n", " ")).save(name)
    path.write_text(find_secrets(name, load_cluster(file)).require("PREHEAT_SSH_KEY").get_secret_value())
    assert paramiko.ECDSAKey.from_private_key_file(os.fspath(path)) == key
