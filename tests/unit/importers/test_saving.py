import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from preheat.errors import InputError
from preheat.spec.importers.imported import Imported
from preheat.spec.importers.recipe_text import recipe_text


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_second_import_changes_nothing(run_import, kestrel):
    assert {each["state"] for each in run_import(kestrel)} == {"written"}
    assert {each["state"] for each in run_import(kestrel)} == {"unchanged"}


def test_an_edited_recipe_stops_the_whole_import_until_it_is_forced(run_import, kestrel, out):
    edited = Path(run_import(kestrel, strategy="fast")[0]["path"])
    edited.write_text("# mine")
    with pytest.raises(InputError, match="kestrel-b200-bf16-fast"):
        run_import(kestrel)
    assert files_in(out) == {edited: b"# mine"}
    assert [each["state"] for each in run_import(kestrel, force=True)] == ["written", "written", "replaced"]


def test_one_bad_file_stops_the_others(run_import, kestrel, out, tmp_path):
    (tmp_path / "notes.txt").write_text("shopping list")
    with pytest.raises(InputError, match="neither"):
        run_import(kestrel, tmp_path / "notes.txt")
    assert not out.exists()


def test_a_name_from_a_file_stays_inside_the_folder(run_import, kestrel, out, tmp_path):
    path = tmp_path / "climber.jsx"
    path.write_text(kestrel.read_text().replace('modelName: "Kestrel"', 'modelName: "../../up/x"'))
    assert {Path(each["path"]).parent.parent for each in run_import(path)} == {out}


def test_a_link_out_of_the_folder_is_not_followed(run_import, kestrel, out, tmp_path):
    out.mkdir()
    (out / "kestrel-b200-fp8-wide").symlink_to(tmp_path)
    with pytest.raises(InputError, match="through a link"):
        run_import(kestrel, force=True)
    assert not (tmp_path / "recipe.toml").exists()


def test_a_file_in_the_way_is_named(run_import, kestrel, out):
    out.write_text("")
    with pytest.raises(InputError, match="is not a folder"):
        run_import(kestrel)


def test_name_is_for_one_recipe_and_one_folder(run_import, kestrel, out):
    assert run_import(kestrel, hw="h200", name="mine")[0]["path"] == str(out / "mine/recipe.toml")
    with pytest.raises(InputError, match="gives 3"):
        run_import(kestrel, name="mine")
    with pytest.raises(InputError, match="plain folder name"):
        run_import(kestrel, hw="h200", name="../mine")


def test_two_files_of_one_name_are_refused(run_import, tmp_path):
    (tmp_path / "a.yaml").write_text("model: a/one")
    (tmp_path / "a.yml").write_text("model: a/two")
    with pytest.raises(InputError, match="two recipes"):
        run_import(tmp_path / "a.yaml", tmp_path / "a.yml")


@settings(deadline=None, max_examples=150)
@given(st.text("a '\"\\\n\r\t\x1b\x7f\u2028é#[=", max_size=12))
def test_any_text_survives_as_a_value_and_stays_a_comment_as_a_note(text):
    table = {"description": text, "args": ["--x", text], "env": {"A": text}, "entrypoint": [text]}
    assert tomllib.loads(recipe_text(Imported("a", table, notes=(f"{text}\nport = 1",)))) == table


def test_the_command_prints_its_notes_and_loads_no_prefect(kestrel, out):
    command = [sys.executable, "-X", "importtime", "-c", "from preheat.cli.main import main; main()"]
    ran = subprocess.run([*command, "import", kestrel, "--out", out], capture_output=True, text=True)
    assert ran.returncode == 0
    assert "NCCL_CROSS_NIC=1" in ran.stdout and "NCCL_CROSS_NIC=1" in str(files_in(out))
    assert " prefect\n" not in ran.stderr
