"""Going back to a recorded release, and taking nodes from something else."""

import shutil

from tests.lab.harness import MODEL, wait_until
from tests.lab.harness.service import Service
from tests.standin.hub import model_files

PATCH = {"entrypoint": ["vllm", "serve"], "mods": {"commands": [{"command": "bash /mods/patch.sh"}]}}


def test_rollback_needs_neither_the_registry_nor_the_hub_nor_the_recipe(new_service):
    service, lab = new_service, new_service.lab
    old_commit, old = lab.hub.publish(MODEL), service.image(compile_s=0.3)
    first = service.deploy(old, **PATCH, beside={"mods/patch.sh": "echo old > /patched"}).expect(0)
    new_commit, new = lab.hub.publish(MODEL, model_files(seed="newer")), service.image()
    service.deploy(new, "--update-model", **PATCH, beside={"mods/patch.sh": "echo new > /patched"}).expect(0)
    assert service.assert_serves(new.tag)["model"].endswith(new_commit)
    shutil.rmtree(first.arguments[1].removesuffix("/recipe.toml"))
    lab.registry.stop()
    lab.hub.faults.down = True

    run = service.run("rollback", "--json").expect(0)

    assert run.json["image_digest"] == old.digest
    seen = service.assert_serves(old.tag)
    assert seen["model"].endswith(old_commit)
    assert seen["compiled_s"] == 0
    assert [node.containers()[0].exec_run("cat /patched").output for node in lab.nodes[:2]] == [b"old\n"] * 2
    service.run("history").expect(0, old.digest[7:19], new.digest[7:19])
    assert not any("was rejected" in warning for warning in run.json["warnings"])
    service.run("rollback").expect(0, "was rejected, and is tried again: it was rolled back from")


def test_start_brings_the_recorded_release_back_after_a_reboot(service, before):
    service.lab.nodes[1].reboot()
    service.lab.registry.stop()
    service.lab.hub.faults.down = True
    assert "serving" not in service.run("status").finish().stdout

    service.run("start").expect(0)

    service.assert_restored(before)


def test_replace_takes_the_nodes_of_another_service_and_gives_them_back_on_failure(service, before):
    rival = Service(service.lab, "rival")

    rival.deploy(rival.image()).expect(2, "svc holds n1, n2", "--replace")
    service.assert_untouched(before)

    assert rival.deploy(rival.image(fault="exit"), "--replace").expect(1).json["outcome"] == "rolled_back"
    service.assert_restored(before)

    rival.deploy(sound := rival.image(), "--replace").expect(0, "svc was stopped to make room")
    rival.assert_serves(sound.tag)


def test_takeover_stops_a_container_of_another_launcher_and_restarts_it_on_failure(new_service):
    service, lab = new_service, new_service.lab
    docker_run = ("docker", "run", "--detach", "--network=host", "--restart=always", "--name=legacy")
    lab.nodes[0].run(*docker_run, lab.image("standin:legacy"), "model")
    before = wait_until(lab.serving, "the other launcher's engine")
    legacy, sound = lab.nodes[0].docker.containers.get("legacy"), service.image()

    service.deploy(sound).expect(2, "port 8000 is in use", "legacy", "--takeover")
    assert lab.serving()["started"] == before["started"]

    service.deploy(service.image(fault="exit"), "--takeover", "legacy").expect(1)
    assert wait_until(lab.serving, "the other launcher's engine")["version"] == "legacy"
    legacy.reload()
    assert legacy.attrs["HostConfig"]["RestartPolicy"]["Name"] == "always"

    service.deploy(sound, "--takeover", "legacy").expect(0)
    assert lab.serving()["version"] == sound.tag
    legacy.reload()
    assert legacy.status == "exited"


def test_prune_keeps_the_last_two_releases_and_a_rollback_fetches_an_older_one(fresh_lab):
    service, lab, node = Service(fresh_lab), fresh_lab, fresh_lab.nodes[1]
    node.run("docker", "pull", stranger := lab.image("standin:stranger"))
    node.run("mkdir -p .cache/huggingface/hub/models--someone--else/blobs")
    releases = []
    for seed in "abc":
        releases.append((image := service.image(), lab.hub.publish(MODEL, model_files(seed=seed))))
        service.deploy(image, "--update-model").expect(0)
    (oldest, oldest_commit), (previous, previous_commit), (_, current_commit) = releases

    def held():
        versions = {image.attrs["Config"]["Env"][1].partition("=")[2] for image in node.docker.images.list()}
        commits = {path.name for path in node.home.glob(".cache/huggingface/hub/*/snapshots/*")}
        return versions, commits, len(list(node.home.glob(".local/share/preheat/jit/*/")))

    everything = held()
    service.run("prune").expect(0, oldest_commit[:7])
    assert held() == everything

    service.run("prune", "--yes").expect(0)

    assert held() == ({stranger.tag, previous.tag, image.tag}, {previous_commit, current_commit}, 2)
    assert (node.home / ".cache/huggingface/hub/models--someone--else").exists()
    lab.registry.stop()
    lab.hub.faults.down = True
    service.run("rollback").expect(0)
    service.assert_serves(previous.tag)

    lab.registry.start()
    lab.hub.faults.down = False
    service.run("rollback", "--to", oldest.digest[7:15]).expect(0)
    assert service.assert_serves(oldest.tag)["model"].endswith(oldest_commit)
