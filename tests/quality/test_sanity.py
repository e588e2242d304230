# ruff: noqa: RUF001
import json

import pytest

from preheat.quality.records import Position
from preheat.quality.sanity import garbling, guessing, leak

SOUND = [
    "Paris.",
    "4",
    "I don't know. I don't know. I don't know. I don't know. I don't know.",
    "the city of the city of the city of the city of the city of the",
    "Why, it is so, as it is to be, if we go on to do it.",
    "```python\ndef f(xs):\n    return [x[::-1] for x in xs if x != ''] or {}\n```",
    "for (int i = 0; i < n; i++) { a[i] = b[i] * c[i] + d[j]; }",
    "| a | b |\n|---|---|\n| 1 | 2 |",
    "Summary\n==================================================\nIt rains.",
    r"\frac{a}{b} + x^2 = y_i - z_j + c d e f",
    "1, 2, 3, 5, 8, 13, 21, 34, 55, 89",
    "Die Donaudampfschifffahrtsgesellschaftskapitänswitwe wohnt in Wien.",
    "茶是一种用茶树叶子制成的饮料。Python是一种语言。",
    "お茶は日本のドリンクです。GPUを使います。",
    "Python은 배우기 쉬운 언어입니다. GPU를 씁니다.",
    "Столица Франции называется Париж, а IT-компании пишут на Python.",
    "عاصمة فرنسا هي باريس، ونكتب بالـPython وJava في العمل كل يوم.",
    "फ्रांस की राजधानी पेरिस है और यह सीन नदी के किनारे है।",
    "เมืองหลวงของฝรั่งเศสคือปารีส ใช้Pythonได้",
    "The film is 5 μm thick, and ΔT is small.",
    "Hello is 你好 in Chinese, привет in Russian and 안녕 in Korean.",
    "It was cut short in the middle of a charact\ufffd",
]
GARBLED = [
    ("", "is empty"),
    ("\ufffd\ufffd\0", "is empty"),
    ("Thд sкy iس blшe and the seق is grдen", "mixes scripts"),
    ("ated的 것inclu вер ที่ous", "mixes scripts"),
    ("????????????????????", "is a loop"),
    ("--------------------", "is a loop"),
    ("la la la la le la la la la lo la la la", "is a loop"),
    ("Sure: ingingingingingedinginginging", "is a loop"),
    ('.,;) "" ]{ ,. -( the /\\ ?! :: ^% ~`', "is fragments"),
    ("ed ly th er st on qu re ch al ou ng", "is fragments"),
    ("ofthewasandthatwithfromwhichtheirwouldthereaboutthese", "is fragments"),
    ("Th\ufffd s\ufffda is v\ufffdry salty", "is fragments"),
]


@pytest.mark.parametrize(("text", "flaw"), [*((text, None) for text in SOUND), *GARBLED])
def test_garbage_is_told_from_weak_prose_code_and_other_languages(text, flaw):
    assert garbling(text) == flaw


@pytest.mark.parametrize(
    ("text", "leaks"),
    [
        ("Paris.<|im_end|>\n<|im_start|>user", True),
        ("<|channel|>analysis<|message|>The user asks", True),
        ("Yes.<\uff5cend▁of▁sentence\uff5c>", True),
        ("Yes. [/INST] No.</s>", True),
        ("Fine<end_of_turn>", True),
        ('<tool_call>\n{"name": "f"}', True),
        ("[TOOL_CALLS]f{}", True),
        ("<|tool_call>call:f{}", True),
        ("Okay<|tool_response|>", True),
        ("<think>Hm.</think> Paris.", False),
        ("<|begin_of_box|>4<|end_of_box|>", False),
        ("Use <b>bold</b>, and x <| f |> g if a < b | c > d.", False),
        ('{"name": "f", "arguments": {}}', False),
    ],
)
def test_a_templates_or_tools_marker_is_a_leak_and_a_thought_is_not(text, leaks):
    assert bool(leak(text)) == leaks


def test_a_call_written_as_text_is_a_leak_where_tools_were_offered():
    assert leak('```json\n{"name": "set_timer", "parameters": {"minutes": 25}}', tools=True)
    assert not leak("I cannot set timers.", tools=True)


@pytest.mark.parametrize(("chance", "guesses"), [(0.004, True), (0.15, False)])
def test_real_words_at_random_are_told_by_their_probabilities(chance, guesses):
    assert bool(guessing([Position(token="a", top={"a": chance})] * 8)) == guesses


def test_what_operators_reported_is_caught(samples):
    reported = json.loads((samples / "reports/answers.json").read_text())
    assert [name for name, text in reported["garbage"].items() if not garbling(text)] == []
    assert leak(reported["tool_leak"])
