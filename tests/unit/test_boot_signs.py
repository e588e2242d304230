import pytest

from preheat.ranks.boot_signs import Signs, Vitals

IDLE = Vitals(read_bytes=10**9, memory_bytes=10**9, gpu_bytes=10**9, cache_bytes=10**6, compiling=False)


@pytest.mark.parametrize(
    ("first", "second", "news"),
    [
        (
            "INFO 12-25 07:00:01 No available shared memory broadcast block found in 60 seconds.",
            "INFO 12-25 07:01:01 No available shared memory broadcast block found in 120 seconds.",
            False,
        ),
        (
            "[2026-12-25 23:59:59 TP0] Waiting for rank 1 (4)",
            "[2026-12-26 00:00:09 TP0] Waiting for rank 1 (5)",
            False,
        ),
        ("[W1225 07:00:01.123 socket.cpp:7] no peer", "[W1225 07:00:09.456 socket.cpp:7] no peer", False),
        ("starting", 'INFO: 127.0.0.1:40112 - "GET /health HTTP/1.1" 503', False),
        ("shards: 10% Completed | 1/10 [00:10<01:30]", "shards: 10% Completed | 1/10 [00:20<03:00]", False),
        ("shards: 10% Completed | 1/10 [00:10<01:30]", "shards: 20% Completed | 2/10 [00:20<01:20]", True),
        ("Compiling kernel 17", "Compiling kernel 18", True),
    ],
)
def test_a_line_is_progress_unless_it_repeats(first, second, news):
    signs = Signs()
    assert signs.is_news(first)
    assert signs.is_news(second) == news


@pytest.mark.parametrize(
    ("change", "doing"),
    [
        ({}, None),
        ({"memory_bytes": 10**9 + 4096, "read_bytes": 10**9 + 4096}, None),
        ({"memory_bytes": 10**8}, None),
        ({"memory_bytes": 2 * 10**9}, "filling memory"),
        ({"gpu_bytes": 2 * 10**9}, "filling GPU memory"),
        ({"read_bytes": 2 * 10**9}, "reading from disk"),
        ({"cache_bytes": 10**6 + 1}, "writing the compile cache"),
        ({"compiling": True}, "compiling"),
    ],
)
def test_counters_are_progress_only_when_they_grow(change, doing):
    signs = Signs()
    assert signs.activity(IDLE) is None
    assert signs.activity(IDLE.model_copy(update=change)) == doing


def test_memory_that_swings_is_progress_once():
    signs, high = Signs(), IDLE.model_copy(update={"memory_bytes": 2 * 10**9})
    assert [signs.activity(each) for each in (IDLE, high, IDLE, high)] == [None, "filling memory", None, None]
