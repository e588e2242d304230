"""How often the Hub is asked to resolve a file."""

import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from preheat.agent.blobs.arrival import PIECE
from preheat.agent.blobs.blob import Blob
from preheat.agent.blobs.origins import origin_from
from preheat.agent.blobs.trouble import Throttled
from tests.standin.repos import Synthetic
from tests.supply.site import MODEL, size_of
from tests.supply.test_hub_faults import fetch_with

NAME, SIZE, SPAN = "model.safetensors", 1 << 20, 1 << 15


@pytest.fixture
def read_all(hub):
    """Reads one file by many streams at once."""
    commit = hub.publish(MODEL, {NAME: Synthetic(SIZE)}, token="hf_secret")
    file = hub.files(MODEL)[NAME]
    blob = Blob(file.etag, SIZE, NAME, "", "", f"/{MODEL}/resolve/{commit}/{NAME}")
    origin = origin_from({"endpoint": hub.url, "token": "hf_secret", "stall": 30})

    def read(start):
        buffer, filled = memoryview(bytearray(SPAN)), 0
        with origin.open(blob, start, start + SPAN, verified=False) as body:
            while count := body.readinto(buffer[filled:]):
                filled += count
        return bytes(buffer)

    def read_all():
        with ThreadPoolExecutor(16) as pool:
            assert b"".join(pool.map(read, range(0, SIZE, SPAN))) == file.data()

    yield read_all
    origin.close()


def test_the_stand_in_binds_a_link_to_the_range_that_was_resolved(hub):
    hub.publish(MODEL, {NAME: Synthetic(SIZE)})
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(url, span):
        return opener.open(urllib.request.Request(url, headers={"Range": span}))

    with get(f"{hub.url}/{MODEL}/resolve/main/{NAME}", "bytes=0-9") as reply:
        assert reply.status == 206
    with pytest.raises(urllib.error.HTTPError, match="403"):
        get(reply.url, "bytes=10-19")


def test_files_are_resolved_once_each_with_no_range(site, hub):
    small = {"tokenizer.json": Synthetic(3 * SIZE)}
    hub.publish(
        MODEL, {"a.safetensors": Synthetic(2 * PIECE + 7, "a"), "b.bin.gz": Synthetic(PIECE, "b")} | small
    )
    fetch_with(site(2), hub, quota=(3, 300))
    assert hub.resolves == {"a.safetensors": 1, "b.bin.gz": 1, "tokenizer.json": 1}
    assert not any(request.range for request in hub.requests if "/resolve/" in request.path)
    assert hub.bytes_sent == size_of(hub)


def test_all_streams_share_one_new_link_when_theirs_expires(hub, read_all):
    read_all()
    for expiries in (1, 2):
        hub.expire_links()
        read_all()
        assert hub.resolves[NAME] == 1 + expiries
    assert not any(request.authorization for request in hub.requests if "/cdn/" in request.path)


def test_a_spent_quota_says_how_long_to_wait(hub, read_all):
    hub.faults.quota = (0, 120)
    with pytest.raises(Throttled) as raised:
        read_all()
    assert 0 < raised.value.wait <= 120


def test_a_mirror_with_no_cdn_is_sent_the_ranges_and_the_token(hub, read_all):
    hub.faults.no_cdn = True
    read_all()
    assert [request.range for request in hub.requests].count(None) == 1


def test_the_first_node_of_a_chain_shares_a_file_among_its_streams(site, hub):
    """It asks the other nodes first, which would be sent a far larger range."""
    hub.publish(MODEL, {NAME: Synthetic(8 * SIZE)})
    fetch_with(site(3), hub)
    assert len({request.range for request in hub.requests if "/cdn/" in request.path}) > 1
