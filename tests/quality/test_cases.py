import re

import pytest

from preheat import InputError, load_cluster, load_recipe, make_plan
from preheat.placement.request import recipe_from
from preheat.spec.bundle import packed, unpacked

RECIPE = 'engine = "mlx"\nmodel = "lab/tiny"\n'
LINES = '{"prompt": "Où est Paris ?", "expect": "France"}\n{"prompt": "2 + 2?", "regex": "\\\\b4\\\\b"}\n'


@pytest.fixture
def load(tmp_path):
    def with_cases(data):
        (tmp_path / "cases.jsonl").write_bytes(data if isinstance(data, bytes) else data.encode())
        (tmp_path / "svc.toml").write_text(RECIPE + '[quality]\ncases = "cases.jsonl"\n')
        return load_recipe(tmp_path / "svc.toml")

    return with_cases


@pytest.mark.parametrize(
    "saved",
    [
        LINES.encode("utf-8-sig"),
        LINES.replace("\n", "\r\n").encode("utf-16"),
        LINES.replace("\n", "\r"),
        LINES.strip(),
        f"```jsonl\n# Ours\n{LINES}```\n",
        LINES.replace("}", ', "tools": null, "max_tokens": null}'),
        "\n  " + LINES.replace("\n", " \t\n\n"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, saved):
    assert load(saved).cases == load(LINES).cases
    assert [case.expect for case in load(saved).cases] == [("France",), ()]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("{'prompt': 'Hi'}", "line 3 is not JSON"),
        ('["Hi", "Hello"]', "line 3 is not a JSON object"),
        ('{"prompt": "Hi", "expected": "Hello"}', "line 3: expected: unknown key; did you mean expect?"),
        ('{"prompt": "Hi"}', "needs `expect`, `regex` or `tool`"),
        ('{"expect": "Hello"}', "needs either `prompt` or `messages`"),
        ('{"prompt": "Hi", "expect": ""}', "expect[1]:"),
        ('{"prompt": "Hi", "regex": "("}', "is not a regular expression"),
        ('{"prompt": "Hi", "tool": "greet"}', "not among the case's `tools`"),
        ('{"prompt": "Hi", "tool": "f", "tools": [{"name": "f"}]}', "each of `tools` should be"),
        (
            '{"prompt": "Hi", "expect": "a", "tools": [{"function": {"parameters": {"type": "text"}}}]}',
            "not a JSON schema",
        ),
        ('{"messages": [{"content": "Hi"}], "expect": "a"}', "needs a `role`"),
        ('{"prompt": "Hi", "documents": ["a"], "expect": "a"}', "two or more texts"),
        pytest.param('{"prompt": "%s", "expect": "a"}' % ("a" * 200_000), "over 200 kB", id="large"),
    ],
)
def test_a_bad_case_is_named_by_its_line(load, line, said):
    with pytest.raises(InputError, match=re.escape(said)):
        load(LINES + line)


def test_an_empty_or_missing_file_is_refused(load, tmp_path):
    with pytest.raises(InputError, match="has no cases"):
        load("\n")
    with pytest.raises(InputError, match=r"other\.jsonl: No such file"):
        load_recipe(tmp_path / "svc.toml", sets=["quality.cases=other.jsonl"])


def test_cases_travel_with_the_recipe_and_relaunch_nothing(load, tmp_path):
    loaded, local = load(LINES), load_cluster("local")
    (tmp_path / "cases.jsonl").unlink()
    (tmp_path / "svc.toml").write_text(RECIPE)

    assert recipe_from(unpacked(packed(loaded)), image="engine:2").cases == loaded.cases
    assert recipe_from(loaded, ["quality.cases="]).cases == ()
    assert make_plan(loaded, local).launches_as(make_plan(load_recipe(tmp_path / "svc.toml"), local))


@pytest.mark.parametrize(
    ("sets", "line", "said"),
    [
        (
            ["quality.floors.tools=0.5"],
            "",
            "floors.tools: it is never measured, as the flags turn on no tool",
        ),
        (["quality.floors.ranking=0.5"], "", "floors.ranking: it is never measured"),
        ([], '{"prompt": "Hi", "documents": ["a", "b"], "expect": "a"}', "case 3 has `documents`"),
        (["engine=vllm", "runner=pooling"], "", "case 1 lacks `documents`"),
    ],
)
def test_what_the_model_could_never_meet_is_refused_before_it_boots(load, sets, line, said):
    with pytest.raises(InputError, match=said):
        make_plan(recipe_from(load(LINES + line), sets), load_cluster("local"))
