import math

import pytest

from preheat.quality.drift import distance, packed
from preheat.quality.logprobs import positions_in
from preheat.quality.records import Position, Reply
from tests.quality.answers import said


def tops(*rows):
    return Reply(prompt="", positions=[Position(token=token, top=top) for token, top in rows])


def vector(*numbers):
    return Reply(prompt="", vector=packed(numbers))


@pytest.mark.parametrize(
    ("one", "other", "mean", "positions"),
    [
        (said("a", "b"), said("a", "b"), 0, 2),
        (said("a", "b"), said("a", "b", chance=0.7), 0.2, 2),
        # A near tie that falls the other way is no drift, and what follows it is not compared.
        (
            tops(("a", {"a": 0.5, "b": 0.49}), ("x", {"x": 1})),
            tops(("b", {"a": 0.49, "b": 0.5}), ("y", {"y": 1})),
            0.01,
            1,
        ),
        (tops(("a", {"a": 0.9, "b": 0.05})), tops(("a", {"a": 0.9, "c": 0.05})), 0, 1),
        (tops(("a", {"a": 0.99, "b": 0.001})), tops(("c", {"c": 0.99, "d": 0.001})), 0.989, 1),
        # The second token came from a draft.
        (
            said("a", "b", "c"),
            tops(("a", {"a": 0.9, "?": 0.1}), ("b", {}), ("c", {"c": 0.7, "?": 0.3})),
            0.1,
            2,
        ),
        (said(*"abcd"), said(*"abcd", chance=None), 0, 4),
        (said(*"abcd"), said(*"axcd", chance=None), 0.5, 2),
        (said(*"abcd", chance=None), said(*"abc", chance=None), 0.25, 4),
        (vector(3, 4), vector(3, 4), 0, 1),
        (vector(3, 4), vector(-3, -4), 1, 1),
        (vector(3, 4), vector(0.6, 0.8), 2 / 3, 1),
        (vector(3, 4), vector(3, 4, 0), 1, 1),
    ],
)
def test_the_distance_between_two_answers(one, other, mean, positions):
    for found in (distance(one, other), distance(other, one)):
        assert (found.mean, found.positions) == (pytest.approx(mean, abs=1e-3), positions)


def test_an_error_is_drift_only_where_the_reference_had_an_answer():
    error = said("HTTP 500", failed=True)
    assert (distance(error, said("a")).mean, distance(said("a"), error).positions) == (1, 0)


HALF, QUARTER = math.log(0.5), math.log(0.25)
LISTED = [{"token": " b", "logprob": QUARTER}, {"token": " a", "logprob": HALF}]
READ = [Position(token=" a", top={" a": 0.5, " b": 0.25})]


@pytest.mark.parametrize(
    ("logprobs", "names_choice", "positions"),
    [
        ({"content": [{"token": " a", "top_logprobs": LISTED}]}, True, READ),
        ({"content": [{"token": " b", "top_logprobs": LISTED}]}, False, READ),
        ({"tokens": ["\u0120a"], "top_logprobs": [{"\u0120a": HALF, "\u0120b": QUARTER}]}, True, READ),
        ({"tokens": [" a"], "top_logprobs": [{" a": HALF, " b": QUARTER, "c": None}]}, True, READ),
        ({"content": [{"token": " a", "top_logprobs": []}]}, True, [Position(token=" a", top={})]),
        ({"content": [{"id": 7, "logprob": HALF}]}, True, []),
        ({"tokens": [" a"], "top_logprobs": [{" a": "high"}]}, True, []),
        (None, True, []),
    ],
)
def test_each_engines_log_probabilities_read_alike(logprobs, names_choice, positions):
    assert list(positions_in({"choices": [{"logprobs": logprobs}]}, names_choice)) == positions
