import pytest
from prefect.utilities.schema_tools.validation import is_valid

from preheat.blocks.cluster import ClusterBlock
from preheat.blocks.credentials import CredentialsBlock
from preheat.blocks.rules import with_rules
from preheat.server.block_data import cluster_data, cluster_table, credentials_table
from preheat.server.block_titles import with_titles

LEAST = {"name": "rack", "hardware": "h100", "nodes": [{"host": "n1"}]}


def fields_in(schema):
    if isinstance(schema, dict):
        yield schema
    for inner in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from fields_in(inner)


def form_takes(kind, data):
    values = with_rules(data, kind.model_json_schema())
    return is_valid(values, values)


@pytest.mark.parametrize("kind", [ClusterBlock, CredentialsBlock])
def test_no_field_is_raw_json_or_has_a_default_for_the_editor_to_put_back(kind):
    for field in fields_in(kind.model_json_schema()):
        assert "default" not in field
        assert field.get("type") != "object" or field["properties"]
        for inner in field.get("properties", {}).values():
            assert inner.keys() & {"type", "anyOf", "$ref"} and "_" not in inner["title"]


@pytest.mark.parametrize(
    ("change", "taken"),
    [
        *(({"nodes": [{"host": host}]}, True) for host in (" gpu-1.example\n", "10.0.0.1", "fe80::1%eth0")),
        *(({"nodes": [{"host": host}]}, False) for host in ("ops@n1", "n1:22", "ssh://n1", "n 1")),
        *(({"nodes": [{"host": "n1", "fabric_ip": ip}]}, True) for ip in ("192.168.0.255", "fd00::1", None)),
        *(({"nodes": [{"host": "n1", "fabric_ip": ip}]}, False) for ip in ("10.0.0.256", "10.0.0", "n1")),
        ({"nodes": []}, False),
        ({"nodes": [{"name": "n1"}]}, False),
        ({"hardware": "h1000"}, False),
        ({"ssh": {"client": "putty"}}, False),
        ({"ssh": {"port": 70000}}, False),
        ({"data_dir": "relative"}, False),
        ({"data_dir": "~/with space", "nas": None}, True),
        ({"hf_endpoint": "mirror.example"}, False),
        ({"proxy": "********"}, True),
        ({"proxy": "http://ops:word@proxy.example:3128"}, True),
        ({"proxy": "proxy.example:3128"}, False),
        ({"gateway": {"host": "0.0.0.0:4000"}}, False),
        ({"gateway": {"host": "::"}}, True),
        ({"env": [{"name": "A=1"}]}, False),
        ({"env": [{"value": "1"}]}, False),
    ],
)
def test_what_the_cluster_form_takes_is_a_cluster(change, taken):
    assert form_takes(ClusterBlock, LEAST | change) == taken
    if taken and change.get("proxy") != "********":
        assert ClusterBlock(**LEAST | change).name == "rack"


@pytest.mark.parametrize(
    ("row", "taken"),
    [
        ({"name": "A", "value": "********"}, True),
        ({"name": " A\n", "value": "a, b"}, True),
        ({"name": "A", "value": "********more"}, False),
        ({"name": "A", "value": "pasted "}, False),
        ({"value": "********"}, False),
    ],
)
def test_a_secret_is_typed_whole_and_has_a_name(row, taken):
    assert form_takes(CredentialsBlock, {"other_secrets": {"3": row}}) == taken


@pytest.mark.parametrize(
    ("data", "table"),
    [
        ({"nodes": [{"host": " n1\n", "name": " "}, None]}, {"nodes": [{"host": "n1"}]}),
        ({"env": [{"name": " A\n", "value": " 1 "}, {"name": "B"}]}, {"env": {"A": " 1 ", "B": ""}}),
        ({"env": [{"name": "A", "kind": "recipe key", "value": "port "}]}, {"env": {"A": {"from": "port"}}}),
        ({"docker": {"ulimits": [{"name": "core", "limit": 0}]}}, {"docker": {"ulimits": {"core": 0}}}),
        ({"gateway": {"enabled": False, "port": 1}}, {}),
        ({"gateway": {"enabled": True}}, {"gateway": {}}),
    ],
)
def test_a_forms_data_is_read_as_a_files_keys(data, table):
    assert cluster_table(data) == table


def test_numbers_that_were_typed_as_json_become_the_same_text():
    data = LEAST | {"env": {"A": 1, "B": True, "C": 0.5}}
    assert (
        ClusterBlock(**cluster_data(data)).env
        == ClusterBlock(**data).env
        == {"A": "1", "B": "true", "C": "0.5"}
    )


def test_pasted_tokens_are_trimmed_and_a_passphrase_is_not():
    table = credentials_table({"hf_token": " hf_a\n", "ssh_passphrase": " a "})
    assert table == {"hf_token": "hf_a", "ssh_passphrase": " a "}


@pytest.mark.parametrize(
    ("problem", "said"),
    [
        ("nodes[2].ssh.port: too high", "Node 2 > SSH > Port: too high"),
        ("nodes[1].host: this key is required", "Node 1 > Host: is required"),
        ("nccl.ib_hca[2]: is empty", "NCCL fabric > RDMA devices, row 2: is empty"),
        ("env.my_name.x: wrong: very", "Environment variables > my_name.x: wrong: very"),
        ("gateway: tls_key is set", "Gateway: TLS key file is set"),
        ("and 3 more", "and 3 more"),
    ],
)
def test_a_problem_names_its_field_by_its_title(problem, said):
    assert with_titles(problem) == said
