"""The number of streams, on simulated links, and the record of what they have brought."""

import hashlib
import json
import random
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from preheat.agent.blobs.arrival import PIECE, Arrival
from preheat.agent.blobs.blob import Blob
from preheat.agent.blobs.extents import Extents
from preheat.agent.blobs.fetcher import Fetcher
from preheat.agent.blobs.piece import Supply
from preheat.agent.blobs.sources import Peer, Source
from preheat.agent.blobs.spans import Spans
from preheat.agent.blobs.streams import Streams
from preheat.agent.blobs.trouble import NotYet
from preheat.agent.blobs.workers import one_for_each_core
from tests.supply.test_hub_faults import until

MB, STEP = 1e6, 0.05


class Link:
    def __init__(self):
        self.streams, self.now, self.noise = Streams(), 0.0, random.Random(1)

    def run(self, seconds, rate, each):
        """The number of streams at each step."""
        counts = []
        for _ in range(round(seconds / STEP)):
            self.now += STEP
            given = min(rate, self.streams.count * each) * self.noise.uniform(0.9, 1.1)
            self.streams.received(int(given * STEP), self.now)
            counts.append(self.streams.count)
        return counts


def usual(counts):
    return max(set(counts), key=counts.count)


@pytest.mark.parametrize(
    ("rate", "each", "count"),
    [
        pytest.param(25 * MB, 1000 * MB, 2, id="the link is the limit"),
        pytest.param(50 * MB, 5 * MB, 16, id="eight nearly fill it"),
        pytest.param(50 * MB, 2.5 * MB, 32, id="each connection is capped"),
        pytest.param(5000 * MB, 10 * MB, 64, id="never more than 64"),
        pytest.param(0.5 * MB, 1000 * MB, 2, id="a very slow link"),
    ],
)
def test_the_streams_settle_on_the_fewest_that_fill_the_link(rate, each, count):
    link = Link()
    assert link.run(3, rate, each)[-1] >= count
    assert usual(link.run(300, rate, each)) == count


def test_a_link_that_widens_later_is_filled():
    link = Link()
    link.run(600, 20 * MB, 2.5 * MB)
    assert link.run(70, 150 * MB, 2.5 * MB)[-1] == 64


def test_a_link_that_collapses_loses_its_streams():
    link = Link()
    link.run(10, 500 * MB, 5 * MB)
    assert usual(link.run(600, 0.5 * MB, 5 * MB)) == 2


def test_refusals_that_come_together_halve_the_streams_once_and_for_minutes():
    link = Link()
    link.run(10, 500 * MB, 5 * MB)
    for _ in range(20):
        link.streams.refused(link.now)
    assert set(link.run(250, 500 * MB, 5 * MB)) == {32}
    assert link.run(60, 500 * MB, 5 * MB)[-1] == 64


@pytest.mark.parametrize(
    ("each", "latency", "least", "most"),
    [
        (0.01 * MB, 0, 256 << 10, 256 << 10),
        (10 * MB, 0, 4 * MB, 6 * MB),
        (10 * MB, 0.25, 16 * MB, 20 * MB),
        (500 * MB, 0, PIECE, PIECE),
    ],
)
def test_a_span_grows_with_the_rate_and_the_latency(each, latency, least, most):
    spans = Spans()
    for _ in range(100):
        spans.answered(latency)
        length = spans.take()
        spans.finished(length, length, latency + length / each)
    spans.finished(spans.take(), 1000, latency)
    assert least <= spans.take() <= most


def test_a_span_fits_its_own_connection_and_a_new_one_begins_small():
    spans = Spans()
    spans.finished(8 << 20, 8 << 20, 0.5)
    spans.finished(8 << 20, 8 << 20, 4)
    assert [spans.take() for _ in range(3)] == [1 << 20, 8 << 20, 256 << 10]


@pytest.mark.parametrize(("rate", "each", "count"), [(0.8 * MB, 0.05 * MB, 16), (50 * MB, 0.1 * MB, 64)])
def test_connections_that_are_capped_very_low_are_multiplied_too(rate, each, count):
    link = Link()
    assert link.run(90, rate, each)[-1] >= count
    assert usual(link.run(600, rate, each)) == count


def test_a_server_that_is_slow_to_answer_gets_more_streams():
    streams = Streams()
    for now in range(0, 60, 3):
        streams.received(streams.count << 20, now)
    assert streams.count == 64


def test_the_buffers_that_filled_during_a_pause_are_not_taken_for_a_fast_link():
    link = Link()
    link.run(1, 25 * MB, 1000 * MB)
    link.now += 30
    link.run(0.2, 500 * MB, 1000 * MB)
    assert max(link.run(10, 25 * MB, 1000 * MB)) == 4


@pytest.mark.parametrize(("cores", "count"), [(None, 8), (2, 8), (20, 20), (288, 64)])
def test_each_core_has_a_file_to_hash(monkeypatch, cores, count):
    monkeypatch.setattr("os.cpu_count", lambda: cores)
    assert one_for_each_core(least=8) == count


ranges = st.tuples(st.integers(0, 30), st.integers(0, 30)).map(sorted)


@given(st.lists(ranges), ranges)
def test_extents_agree_with_a_set_of_bytes(added, asked):
    extents, held = Extents(), set()
    for start, end in added:
        extents.add(start, end)
        held.update(range(start, end))
    first = next((at for at in range(*asked) if at not in held), asked[1])
    last = next((at for at in range(first, asked[1]) if at in held), asked[1])
    assert (extents.size, extents.gap(*asked)) == (len(held), (first, last))


@pytest.mark.parametrize(
    ("record", "received", "gap"),
    [
        pytest.param({"extents": [[0, 5], [9, 20]]}, 16, (5, 9), id="extents"),
        pytest.param({"filled": [5, 7]}, 12, (5, PIECE), id="pieces, as earlier releases wrote"),
        pytest.param({"extents": [[0, 3 * PIECE]]}, PIECE + 10, (PIECE + 10, 2 * PIECE), id="past the file"),
        pytest.param({"extents": [[1], "x"]}, 0, (0, 2 * PIECE), id="nonsense"),
    ],
)
def test_a_download_resumes_from_its_record(tmp_path, record, received, gap):
    blob = Blob(hashlib.sha256().hexdigest(), 2 * PIECE, "model", str(tmp_path / "model"), str(tmp_path))
    with Path(blob.partial).open("wb") as partial:
        partial.truncate(PIECE + 10)
    Path(blob.partial + ".json").write_text(json.dumps(record))
    arrival = Arrival(blob)
    arrival.resume()
    assert (arrival.received, arrival.gap(0, blob.size)) == (received, gap)


class Upstream(Peer):
    """It notes what is asked for, and has nothing yet."""

    def __init__(self):
        super().__init__("a", "127.0.0.1", 1, "token", upstream=True)
        self.asked, self.over = set(), threading.Event()

    def open(self, blob, start, end, verified):
        self.asked.add(blob.name)
        self.over.wait()
        raise NotYet("")


def test_a_layer_that_is_asked_for_early_leaves_streams_for_the_one_below(tmp_path):
    names, peer = ("lowest", "middle", "top"), Upstream()
    layers = [Arrival(Blob(name, 1 << 40, name, str(tmp_path / name), str(tmp_path))) for name in names]
    fetcher = Fetcher(layers, Supply([peer], print), 1, False)
    fetcher.start()
    try:
        for layer in reversed(layers):
            fetcher.want(layer)
            until(lambda name=layer.blob.name: name in peer.asked)
    finally:
        fetcher.stop()
        peer.over.set()
    assert (peer.asked, fetcher.error) == (set(names), None)


class Silent(Source):
    uplink = True

    def __init__(self):
        super().__init__("the Hub")
        self.asked, self.over = [], threading.Event()

    def open(self, blob, start, end, verified):
        self.asked.append(blob.name)
        self.over.wait()
        raise NotYet("")


@pytest.mark.parametrize(
    ("sizes", "abreast", "streams", "asked"),
    [
        pytest.param([PIECE] * 3, 64, 2, "ab", id="a stream for each of two files"),
        pytest.param([PIECE] * 3, 64, 4, "aabb", id="and no third, which a peer may not follow"),
        pytest.param([PIECE], 64, 2, "aa", id="one file"),
        pytest.param([PIECE] * 3, 1, 2, "aa", id="the lowest layer first"),
        pytest.param([100] * 10, 64, 2, "abcdefgh", id="small files"),
    ],
)
def test_what_the_uplink_is_asked_for_at_once(tmp_path, sizes, abreast, streams, asked):
    named, hub = zip("abcdefghij", sizes, strict=False), Silent()
    files = [
        Arrival(Blob(name * 64, size, name, str(tmp_path / name), str(tmp_path))) for name, size in named
    ]
    supply = Supply([hub], print)
    supply.streams.count = streams
    fetcher = Fetcher(files, supply, abreast, False)
    for file in files:
        fetcher.want(file)
    fetcher.start()
    try:
        until(lambda: len(hub.asked) >= len(asked))
    finally:
        fetcher.stop()
        hub.over.set()
    assert "".join(sorted(hub.asked)) == asked


def test_the_streams_of_a_trial_begin_before_any_span_has_ended(tmp_path):
    file, hub = Arrival(Blob("a" * 64, PIECE, "a", str(tmp_path / "a"), str(tmp_path))), Silent()
    supply = Supply([hub], print)
    fetcher = Fetcher([file], supply, 64, False)
    fetcher.want(file)
    fetcher.start()
    try:
        until(lambda: len(hub.asked) == 2)
        for now in range(3):
            supply.streams.received(PIECE, now)
        until(lambda: len(hub.asked) > 2)
    finally:
        fetcher.stop()
        hub.over.set()
    assert supply.streams.count == 4
