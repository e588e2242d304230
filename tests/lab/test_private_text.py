"""Secrets stay hidden, and users' text stays text."""

import json

from tests.lab.harness import wait_until
from tests.lab.harness.service import Service
from tests.standin.hub import model_files

MARKER = "m4rk3r"
SECRETS = {
    "HF_TOKEN": f"hf_{MARKER}hub",
    "PREHEAT_API_KEY": f"{MARKER}-api",
    "PREHEAT_REGISTRY_PASSWORD": f"{MARKER}-registry",
    "LICENCE": f"{MARKER}-licence",
}
ODD = """a b 'c' "d" $(touch ~/ran) `touch ~/ran`; [bold]é"""


def files_holding(text, folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return [path for path in files if text.encode() in path.read_bytes()]


def prefect_records(server):
    newest = {"limit": 200}
    sorts = {"flow_runs": "START_TIME_DESC", "task_runs": "EXPECTED_START_TIME_DESC"}
    sorts |= {"logs": "TIMESTAMP_DESC", "artifacts": "CREATED_DESC"}
    found = {
        kind: server.request("POST", f"/{kind}/filter", newest | {"sort": by}) for kind, by in sorts.items()
    }
    assert all(found.values())
    return json.dumps([found, server.request("POST", "/events/filter", {"limit": 50})])


def test_no_secret_is_left_in_any_output_record_or_command_line(new_service, prefect_server):
    service, lab = new_service, new_service.lab
    registry = lab.add_registry(login=("reader", SECRETS["PREHEAT_REGISTRY_PASSWORD"]))
    lab.hub.publish("lab/gated", token=SECRETS["HF_TOKEN"])
    secrets = SECRETS | {"PREHEAT_REGISTRY_USER": "reader", "PREHEAT_SSH_KEY": lab.key.read_text()}
    service.cluster = lab.cluster(ssh={"user": "deployer", "known_hosts": str(lab.known_hosts)})
    # SGLang takes its key from a file, and prints it.
    keys = {"engine": "sglang", "port": 8000, "model": "lab/gated", "env": {"KEY": {"secret": "LICENCE"}}}
    leak = {"STANDIN_FAULT": "exit", "STANDIN_LOG_LINE": f"ValueError: refused {SECRETS['LICENCE']}"}
    sound, broken = (
        lab.image(f"standin:{tag}", registry=registry, entrypoint=("sglang", "serve"), env=env)
        for tag, env in (("sound", {}), ("leaky", leak))
    )
    command_lines = set()

    def watched(run):
        def note():
            command_lines.update(line for node in lab.nodes[:2] for line in node.processes().values())

        wait_until(lambda: note() or run.code is not None, "the deploy", 300)
        return run

    runs = [watched(service.deploy(sound, secrets=secrets, **keys)).expect(0)]
    runs += [service.deploy(broken, secrets=secrets, **keys).expect(1, "ValueError: refused ****")]
    runs += [lab.spawn("plan", runs[0].arguments[1], "--cluster", service.cluster, env=secrets)]
    readers = [("status",), ("history", "--json"), ("logs",), ("logs", "--previous")]
    runs += [service.run(*command, secrets=secrets) for command in readers]

    assert lab.serving() is None
    seen = service.assert_serves("sound", key=SECRETS["PREHEAT_API_KEY"])
    assert [rank["env"]["KEY"] for rank in seen["ranks"]] == [SECRETS["LICENCE"]] * 2
    containers = [node.containers()[0].attrs for node in lab.nodes[:2]]
    shown = [*(run.expect(0).output for run in runs[2:]), runs[0].output, runs[1].output, *command_lines]
    shown += [json.dumps([each["Args"], each["Config"]["Labels"]]) for each in containers]
    for text in [*shown, prefect_records(prefect_server)]:
        assert MARKER not in text
        assert lab.key.read_text().splitlines()[3] not in text
    assert files_holding(MARKER, lab.home) == []
    for node in lab.nodes[:2]:
        (key_file,) = files_holding(MARKER, node.home)
        assert key_file.stat().st_mode & 0o077 == 0
    service.run("stop", secrets=secrets).expect(0)
    assert [files_holding(MARKER, node.home) for node in lab.nodes[:2]] == [[], []]


def test_spaces_quotes_and_substitutions_stay_text_on_every_node(new_service):
    lab, folder = new_service.lab, ODD.replace("~/", "")
    service = Service(lab, folder)
    service.cluster = lab.cluster(data_dir=f"~/data {folder}", hf_home=f"~/weights {folder}")
    lab.hub.publish("lab/odd", model_files() | {f"{folder}.json": "{}"})
    keys = {
        "model": "lab/odd",
        "entrypoint": ["vllm", "serve"],
        "args": ["--served-model-name", ODD, "--chat-template", f"{ODD}\n{{{{ x }}}}"],
        "env": {"NOTE": ODD},
        "extra_mounts": [{"host": f"~/{folder}", "container": f"/{folder}"}],
        "mods": {"commands": [{"command": "true"}]},
    }

    service.deploy(image := service.image(), "--env", f"OTHER={ODD}", **keys).expect(0)

    for rank in service.assert_serves(image.tag)["ranks"]:
        assert rank["env"]["NOTE"] == rank["env"]["OTHER"] == ODD
        assert keys["args"][3] in rank["argv"]
        assert f"{folder}.json" in rank["files"]
    service.run("status").expect(0, folder)
    for node in lab.nodes[:2]:
        assert node.containers()[0].exec_run(["find", "/", "-xdev", "-name", "ran"]).output == b""
        assert {path.name for path in node.home.iterdir()} == {folder, f"data {folder}", f"weights {folder}"}
    service.run("stop").expect(0)
    service.assert_gone()


def test_a_hub_file_name_cannot_escape_the_cache(service, before):
    lab = service.lab
    lab.hub.publish("lab/escape", model_files() | {"../../../../../../escaped.json": "{}"})

    service.deploy(service.image(), model="lab/escape").expect(2, "escaped.json")

    assert not any(any(node.home.rglob("escaped.json")) for node in lab.nodes[:2])
    service.assert_untouched(before)
