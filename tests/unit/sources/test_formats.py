"""Every format through `plan` and `import`, from a file and from standard input."""

import os
from pathlib import Path

import pytest
import yaml

from tests.repository import ours, sparkrun

ENGINE = {"image": "vllm/vllm-openai:v1", "command": "--model org/m"}
TEXTS = {
    "ours": ours(),
    "sparkrun": yaml.safe_dump(sparkrun()),
    "docker run": "$ sudo docker run --gpus all \\\r\n  vllm/vllm-openai:v1 --model org/m\r\n",
    "engine": "vllm serve org/m",
    "compose": yaml.safe_dump({"services": {"chat": ENGINE, "db": {"image": "postgres"}}}),
}


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_standard_input_plans_as_a_file_does(preheat, cluster, text):
    Path("pasted.txt").write_text(text)
    words = ("-c", cluster(), "--offline", "--name", "svc", "--json")
    piped, saved = preheat("plan", "-", *words, stdin=text).json, preheat("plan", "pasted.txt", *words).json
    assert (piped["model"], piped["ranks"]) == ("org/m", saved["ranks"])


@pytest.mark.parametrize("name", [name for name in TEXTS if name != "ours"])
def test_standard_input_imports(preheat, name):
    [recipe] = preheat("import", "-", "--out", "mine", "--json", stdin=TEXTS[name]).json["recipes"]
    assert 'model = "org/m"' in Path(recipe["path"]).read_text()


def test_empty_input_is_refused_by_name(preheat, cluster):
    assert "<stdin>: the file is empty" in preheat("plan", "-", "-c", cluster(), code=2).err


def test_a_pasted_command_takes_no_mods_from_the_working_folder(preheat, cluster):
    Path("mods").mkdir()
    Path("mods/a.sh").touch()
    assert "/mods" not in preheat("plan", "-", "-c", cluster(), "--offline", stdin=TEXTS["engine"]).out


def test_one_of_several_compose_services_is_chosen_by_name(preheat, cluster):
    services = {"chat": ENGINE, "embed": ENGINE | {"command": "--model org/e"}, "db": {"image": "postgres"}}
    Path("compose.yaml").write_text(yaml.safe_dump({"services": services}))
    words = ("-c", cluster(), "--offline")
    assert "its engines are chat, embed" in preheat("plan", "compose.yaml", *words, code=2).err
    assert "there is no service web" in preheat("plan", "compose.yaml:web", *words, code=2).err
    assert "compose.yaml: db: " in preheat("plan", "compose.yaml:db", *words, code=2).err
    plan = preheat("plan", "compose.yaml:embed", *words, "--json").json
    assert (plan["service"], plan["model"]) == ("embed", "org/e")
    assert any("passed over the service db" in warning for warning in plan["warnings"])
    written = preheat("import", "compose.yaml", "--out", "mine", "--json").json
    assert [[each["name"] for each in written[key]] for key in ("recipes", "skipped")] == [
        ["chat", "embed"],
        ["db"],
    ]


def test_a_shells_process_substitution_is_read_like_a_file(preheat, cluster):
    reading, writing = os.pipe()
    os.write(writing, TEXTS["ours"].encode())
    os.close(writing)
    assert (
        preheat("plan", f"/dev/fd/{reading}", "-c", cluster(), "--offline", "--json").json["model"] == "org/m"
    )
    os.close(reading)


def test_a_misspelt_option_is_not_taken_for_a_file(preheat):
    assert "did you mean --force?" in preheat("import", "-", "--out", "a", "--forse", code=2).err


@pytest.mark.parametrize("name", ["ours", "sparkrun", "engine"])
def test_a_piped_recipe_is_named_after_its_model(preheat, cluster, name):
    assert (
        preheat("plan", "-", "-c", cluster(), "--offline", "--json", stdin=TEXTS[name]).json["service"] == "m"
    )
