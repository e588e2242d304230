import json
import os
import shutil
import subprocess
from types import SimpleNamespace

import pytest
from huggingface_hub import scan_cache_dir, snapshot_download

from preheat.agent.blobs.arrival import PIECE
from preheat.errors import PreheatError
from preheat.supply.unused import remove_unused, unused_weights
from preheat.supply.weights.delivery import (
    check_weights,
    drop_page_cache,
    missing_weight_bytes,
)
from tests.standin.hub import model_files
from tests.standin.repos import Synthetic
from tests.supply.site import MODEL, contents, damage, published, size_of

SHARD = "model-00001-of-00002.safetensors"


def test_every_node_gets_the_model_and_the_hub_sends_it_once(site, hub):
    odd = {
        "empty.txt": "",
        "deep/er/my file #1 é?.json": "{}",
        "twin.json": "{}",
        "big.bin": Synthetic(PIECE + 5),
    }
    hub.publish(MODEL, model_files() | odd)
    nodes = site()
    nodes.fetch()
    for node in "abc":
        assert contents(nodes.snapshot(node)) == published(hub)
    assert hub.bytes_sent == size_of(hub) - len("{}")
    assert not nodes.warnings


def test_the_library_loads_the_cache_offline_although_formats_were_skipped(site, hub):
    hub.publish(MODEL, model_files() | {"pytorch_model.bin": "old", "onnx/model.onnx": "other"})
    nodes = site(1)
    nodes.fetch()
    cache = nodes.cache("a") / "hub"
    assert snapshot_download(MODEL, cache_dir=cache, local_files_only=True) == str(nodes.snapshot("a"))
    assert not scan_cache_dir(cache).warnings
    assert set(hub.sent) == set(model_files())


def test_a_warm_run_asks_the_hub_nothing_and_hashes_nothing(site, hub):
    hub.publish(MODEL)
    nodes = site(2)
    pins = nodes.fetch()
    hub.reset()
    notes = {path: path.stat().st_ino for path in nodes.cache("a").rglob("*.note")}
    assert nodes.fetch(keep=pins) == pins
    assert hub.requests == []
    assert notes and notes == {path: path.stat().st_ino for path in notes}


def test_a_new_revision_moves_only_the_files_that_changed(site, hub):
    first = hub.publish(MODEL, model_files())
    nodes = site(2)
    nodes.fetch()
    hub.publish(MODEL, model_files() | {SHARD: "retrained"})
    hub.reset()
    nodes.fetch()
    assert set(hub.sent) == {SHARD}
    assert contents(nodes.snapshot("b")) == published(hub)
    assert contents(nodes.snapshot("b").with_name(first)) == published(hub, revision=first)
    assert (nodes.snapshot("b").parent.parent / "refs/main").read_text() == first


@pytest.mark.parametrize("damaged", ["a", "c"])
def test_a_file_changed_on_disk_is_mended_from_a_peer(site, hub, damaged):
    hub.publish(MODEL)
    nodes = site()
    pins = nodes.fetch()
    damage(nodes.snapshot(damaged) / SHARD)
    hub.reset()
    nodes.fetch(keep=pins)
    assert contents(nodes.snapshot(damaged)) == published(hub)
    assert f"{SHARD} of {MODEL} has changed on disk" in nodes.warnings
    assert hub.bytes_sent == 0


def test_verify_finds_damage_that_left_no_trace_in_the_metadata(site, hub):
    hub.publish(MODEL)
    nodes = site(2)
    pins = nodes.fetch()
    blob = (nodes.snapshot("a") / SHARD).resolve()
    damage(blob)
    status = blob.stat()
    stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    (blob.parent.parent / ".preheat" / f"{blob.name}.note").write_text(json.dumps({"stamp": stamp}))
    nodes.fetch(keep=pins)
    assert contents(nodes.snapshot("a")) != published(hub)
    nodes.fetch(keep=pins, verify=True)
    assert contents(nodes.snapshot("a")) == published(hub)


@pytest.mark.parametrize(("harm", "said"), [(damage, "has changed"), (os.unlink, "is missing")])
def test_the_check_before_a_restart_names_the_file(site, hub, harm, said):
    hub.publish(MODEL)
    nodes = site(1)
    pins = nodes.fetch()
    harm((nodes.snapshot("a") / SHARD).resolve())
    hub.reset()
    with nodes.run(pins) as (node,), pytest.raises(PreheatError, match=f"a: {SHARD} of {MODEL} {said}"):
        check_weights(node, nodes.plan, pins)
    assert hub.requests == []


def test_missing_bytes_fall_to_nothing(site, hub):
    hub.publish(MODEL)
    nodes = site(1)
    with nodes.run() as (node,), nodes.weights([node]) as delivery:
        assert missing_weight_bytes(node, nodes.plan, nodes.pins) == size_of(hub)
        delivery.deliver(node)
        assert missing_weight_bytes(node, nodes.plan, nodes.pins) == 0


def test_nodes_that_share_a_cache_write_it_once(site, hub, tmp_path):
    hub.publish(MODEL)
    nodes = site(hf_home=tmp_path / "shared")
    nodes.fetch()
    assert hub.bytes_sent == size_of(hub)
    assert [progress.text for progress in nodes.told].count("shares its cache with a") == 2
    assert [path.name for path in (tmp_path / "shared/hub").iterdir()] == ["models--lab--model"]


@pytest.mark.parametrize("hub_down", [False, True])
def test_a_nas_comes_before_the_hub(site, hub, tmp_path, hub_down):
    hub.publish(MODEL)
    snapshot_download(MODEL, cache_dir=tmp_path / "nas/hub", endpoint=hub.url)
    hub.reset()
    hub.faults.down = hub_down
    nodes = site(2, nas=str(tmp_path / "nas"))
    nodes.fetch()
    assert hub.bytes_sent == 0
    assert contents(nodes.snapshot("b")) == published(hub)


def test_a_damaged_copy_on_the_nas_is_passed_over(site, hub, tmp_path):
    hub.publish(MODEL)
    folder = snapshot_download(MODEL, cache_dir=tmp_path / "nas", endpoint=hub.url)
    damage(tmp_path / folder / SHARD)
    hub.reset()
    nodes = site(1, nas=str(tmp_path / "nas"))
    nodes.fetch()
    assert set(hub.sent) == {SHARD}
    assert contents(nodes.snapshot("a")) == published(hub)


@pytest.mark.parametrize("links", [True, False])
def test_with_the_hub_down_the_librarys_own_cache_on_one_node_serves_all(site, hub, tmp_path, links):
    hub.publish(MODEL)
    nodes = site(2)
    snapshot_download(MODEL, cache_dir=tmp_path / "theirs", endpoint=hub.url)
    without = None if links else shutil.ignore_patterns("blobs")
    shutil.copytree(tmp_path / "theirs", nodes.cache("b") / "hub", symlinks=links, ignore=without)
    hub.faults.down = True
    nodes.fetch()
    assert contents(nodes.snapshot("a")) == published(hub)
    assert "cannot look up lab/model on the Hub" in nodes.warnings


def test_draft_models_are_fetched_too_and_shared_files_once(site, hub):
    hub.publish(MODEL)
    hub.publish("lab/draft")
    nodes = site(2, recipe={"args": ["--speculative-config", '{"model": "lab/draft"}']})
    commit = nodes.fetch().models[1].commit
    draft = nodes.cache("b") / "hub/models--lab--draft/snapshots" / commit
    assert contents(draft) == published(hub, "lab/draft")
    assert hub.sent["config.json"] == hub.files(MODEL)["config.json"].size


def test_model_mount_gets_real_files_that_take_no_more_space(site, hub):
    hub.publish(MODEL)
    nodes = site(1, recipe={"model_mount": "/models/target"})
    pins = nodes.fetch()
    damage(nodes.snapshot("a") / SHARD)
    nodes.fetch(keep=pins)
    real = nodes.cache("a") / nodes.plan.layout("a").model_files
    assert contents(real) == published(hub)
    assert not (real / SHARD).is_symlink()
    assert (real / SHARD).samefile(nodes.snapshot("a") / SHARD)


def test_a_model_path_whose_links_dangle_is_an_error(site, tmp_path):
    (tmp_path / "copied").mkdir()
    (tmp_path / "copied" / SHARD).symlink_to("../../blobs/gone")
    nodes = site(1, recipe={"model": str(tmp_path / "copied")})
    with nodes.run() as chosen, nodes.weights(chosen) as delivery:
        (error,) = nodes.deliver(delivery, chosen)
    assert f"lead nowhere, such as {SHARD}" in error.message


def is_cached(path):
    """No read can tell: even one with RWF_NOWAIT starts readahead, and may return what that fetched."""
    return int(subprocess.check_output(["fincore", "--noheadings", "--output", "PAGES", path])) > 0


@pytest.fixture
def visible_page_cache(tmp_path):
    if not shutil.which("fincore"):
        pytest.skip("needs fincore, from util-linux")
    control = tmp_path / "control"
    control.write_bytes(b"x")
    was_cached = is_cached(control)
    with control.open("rb") as file:
        os.fsync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if not was_cached or is_cached(control):
        pytest.skip("this filesystem does not show pages leaving the page cache")


def test_weights_leave_the_page_cache_of_a_unified_memory_node(site, hub, visible_page_cache):
    hub.publish(MODEL)
    nodes = site(1, hardware="dgx-spark")
    pins = nodes.fetch()
    shard = nodes.snapshot("a") / SHARD
    assert not is_cached(shard)
    shard.read_bytes()
    assert is_cached(shard)
    with nodes.run(pins) as (node,):
        drop_page_cache(node, nodes.plan, pins)
    assert not is_cached(shard)


def prune(nodes, keep):
    with nodes.run(nodes.pins) as (node,):
        found = unused_weights(node, keep, [str(nodes.cache("a"))])
        for removable in found:
            remove_unused(node, removable)
    return found


def test_pruning_removes_an_old_revision_and_keeps_what_the_new_one_shares(site, hub):
    old = hub.publish(MODEL, model_files())
    nodes = site(1, recipe={"model_mount": "/models/target"})
    nodes.fetch()
    new = hub.publish(MODEL, model_files() | {SHARD: "retrained"})
    nodes.fetch()
    (found,) = prune(nodes, [SimpleNamespace(plan=nodes.plan, pins=nodes.pins)])
    assert (found.what, found.size) == (
        f"weights of {MODEL} at {old[:12]}",
        hub.files(MODEL, old)[SHARD].size,
    )
    assert contents(nodes.snapshot("a")) == published(hub)
    assert [path.name for path in nodes.snapshot("a").parent.iterdir()] == [new]
    assert (nodes.snapshot("a").parent.parent / "refs/main").read_text() == new
    prune(nodes, [])
    assert contents(nodes.cache("a")) == {}


def test_pruning_frees_a_model_whose_files_another_repo_has_too(site, hub):
    hub.publish(MODEL, model_files())
    nodes = site(1)
    [model] = nodes.fetch().models
    mirror = nodes.pins.model_copy(update={"models": (model.model_copy(update={"repo": "mirror/tiny"}),)})

    assert prune(nodes, [SimpleNamespace(plan=nodes.plan, pins=nodes.pins)]) == []
    prune(nodes, [SimpleNamespace(plan=nodes.plan, pins=mirror)])
    assert contents(nodes.cache("a")) == {}


def test_pruning_leaves_what_the_user_downloaded(site, hub):
    hub.publish(MODEL)
    nodes = site(1)
    snapshot_download(MODEL, cache_dir=nodes.cache("a") / "hub", endpoint=hub.url)
    hub.reset()
    nodes.fetch()
    assert hub.bytes_sent == 0
    assert prune(nodes, []) == []
    assert contents(nodes.snapshot("a")) == published(hub)


def test_stale_partial_files_go_by_themselves_and_fresh_ones_by_pruning(site, hub):
    hub.publish(MODEL)
    nodes = site(1)
    notes = nodes.cache("a") / "hub/models--lab--model/.preheat"
    notes.mkdir(parents=True)
    stale, fresh = notes / f"{'1' * 64}.partial", notes / f"{'2' * 64}.partial"
    for path in (stale, fresh):
        path.write_text("half")
    os.utime(stale, (0, 0))
    nodes.fetch()
    assert (stale.exists(), fresh.exists()) == (False, True)
    (found,) = prune(nodes, [SimpleNamespace(plan=nodes.plan, pins=nodes.pins)])
    assert found.what == f"an unfinished download of {MODEL}"
    assert not fresh.exists()
