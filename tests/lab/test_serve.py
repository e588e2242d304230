"""One `preheat serve` and one service, which every test leaves serving."""

import itertools
import json
import os
import re
import shutil
import subprocess
import threading
import uuid
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec
from urllib.parse import urljoin

import httpx
import pytest
from prefect.blocks.notifications import CustomWebhookNotificationBlock

import preheat
from preheat.server.runs import create_run, due_runs, has_active_run
from tests.conftest import ROOT
from tests.lab import browser
from tests.lab.harness.system import wait_until
from tests.lab.operations import QUICK, Runs, Serve
from tests.standin import free_port

TOKEN = "the-token-of-the-lab"
LEAP_DAY = "0 0 29 2 *"


class Inbox(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.notes.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


class Site:
    def __init__(self, lab, server, folder, inbox):
        self.lab, self.server, self.notes = lab, server, inbox.notes
        self.name, self._versions, port = f"site-{uuid.uuid4().hex[:6]}", itertools.count(1), free_port()
        self.hooks = f"http://127.0.0.1:{port}/hooks"
        self.registry = lab.add_registry(
            notify=self.hooks, notify_headers={"Authorization": f"Bearer {TOKEN}"}
        )
        self.cluster = lab.cluster(nodes=3, name=self.name)
        self.recipe = lab.recipe(self.push()[1], service="chat", **QUICK)
        CustomWebhookNotificationBlock(
            name="inbox",
            url=f"http://127.0.0.1:{inbox.server_port}/",
            json_data={"subject": "{{subject}}", "body": "{{body}}"},
        ).save(self.name)
        self.config = {
            "name": self.name,
            "webhook": {"port": port},
            "notify": [{"block": f"custom-webhook/{self.name}"}],
        }
        self.env = {"PREHEAT_WEBHOOK_TOKEN": TOKEN, "PREHEAT_HOME": str(folder)}
        self.serve = Serve(lab, folder / "serve.toml", self.env)

    def serving(self, watch="24h", supervise="24h", **keys):
        service = {"recipe": str(self.recipe), "cluster": str(self.cluster), "nodes": ["n1", "n2"]}
        service |= {"watch": watch, "supervise": supervise}
        service |= dict.fromkeys(("benchmark", "eval", "prefetch", "prune"), LEAP_DAY)
        config = {key: value for key, value in (self.config | keys).items() if value is not None}
        return self.serve.using({"services": [service], **config})

    def push(self, **env):
        version = f"v{next(self._versions)}"
        env = {"STANDIN_VERSION": version, **env}
        return version, self.lab.image("nightly:latest", env=env, registry=self.registry)

    def version(self):
        return (self.lab.serving() or {}).get("version")

    def runs(self):
        return Runs(self.server, self.name)

    def settle(self):
        ids = [self.runs().deployment(f"{flow}/chat@{self.name}")["id"] for flow in ("watch", "supervise")]

        def is_busy(each):
            return due_runs(self.server, each) or has_active_run(self.server, each)

        wait_until(lambda: not any(map(is_busy, ids)), "the runs to end", 240)

    def note(self, ending):
        subject = f"chat on {self.name}: {ending}"
        return wait_until(lambda: [note for note in self.notes if note["subject"] == subject], subject)[0]


@pytest.fixture(scope="module")
def started(lab, prefect_server, tmp_path_factory):
    lab.reset()
    with HTTPServer(("127.0.0.1", 0), Inbox) as inbox:
        inbox.notes = []
        threading.Thread(target=inbox.serve_forever, daemon=True).start()
        site = Site(lab, prefect_server, tmp_path_factory.mktemp("serve"), inbox)
        runs = site.runs()
        site.serving()
        try:
            runs.wait_for("supervise", "Deployed")
            yield site
        finally:
            site.serve.using({"name": site.name})
            site.serve.stop()
            inbox.shutdown()


@pytest.fixture
def site(started):
    started.serving()
    started.settle()
    return started


@pytest.fixture
def quiet(started):
    """With no webhook, so that a push starts nothing."""
    started.serving(webhook=None)
    started.settle()
    return started


def test_a_push_fires_the_webhook_and_the_new_digest_serves(site):
    runs = site.runs()
    version, image = site.push()
    watch = runs.wait_for("watch", "Deployed")
    assert site.version() == version
    assert not watch["auto_scheduled"] and image.digest[:19] in watch["state"]["message"]
    assert "Serving now: lab/tiny at" in watch["state"]["message"]
    site.settle()
    # The nodes' own pulls were announced to the webhook too.
    assert runs.states("watch") == ["Deployed"]


def test_a_burst_of_pushes_ends_on_the_newest_after_at_most_two_deploys(site):
    runs = site.runs()
    site.push()
    wait_until(lambda: runs.of("redeploy"), "the first deploy")
    newest = [site.push() for _ in range(5)][-1][0]
    wait_until(lambda: site.version() == newest, "the newest digest", 240)
    site.settle()
    assert len(runs.of("redeploy")) <= 2


def test_a_broken_image_rolls_back_once_and_only_once(site):
    runs, before = site.runs(), site.version()
    site.push(STANDIN_FAULT="exit")
    runs.wait_for("watch", "RolledBack")
    httpx.post(site.hooks, params={"token": TOKEN}, trust_env=False).raise_for_status()
    runs.wait_for("watch", "Rejected", despite="RolledBack")
    assert runs.states("redeploy") == ["RolledBack"]
    assert site.version() == before
    assert "The old release is back: lab/tiny at" in site.note("rolled back")["body"]


def test_the_documented_requests_each_start_a_look(site):
    page = (ROOT / "docs/operations.md").read_text()
    examples = re.findall(r"```sh\n((?:ID=\$\()?curl .*?)```", page, re.DOTALL)
    assert len(examples) == 3
    env = {**os.environ, **site.env, "HOOKS": site.hooks, "no_proxy": "*"}
    for example in examples:
        runs = site.runs()
        subprocess.run(["bash", "-ec", example.replace("rack", site.name)], env=env, check=True)
        run = wait_until(lambda runs=runs: runs.of("watch"), example)[0]
        assert runs.ended(run["id"])["state_type"] == "COMPLETED"
    assert runs.of("redeploy") == []


def test_a_deploy_is_handed_over_with_files_that_only_the_laptop_has(site, lab, tmp_path):
    mods = {"mods": {"commands": [{"command": "sh /mods/mark.sh"}]}, "entrypoint": ["vllm", "serve"]}
    recipe = lab.recipe(
        service="side", nodes=1, beside={"mods/mark.sh": "echo from the laptop"}, **mods, **QUICK
    )
    laptop = {"PREHEAT_HOME": str(tmp_path)}
    handed = lab.preheat("deploy", recipe, "--cluster", site.cluster, "--detach", env=laptop).expect(0)
    shutil.rmtree(recipe.parent)
    run = site.runs().ended(re.search(r"flow-run/([\w-]+)", handed.output)[1])
    assert (run["name"], run["state_name"]) == (f"deploy side on {site.name} (standin:1)", "Deployed")
    lab.preheat("logs", "side", "--cluster", site.name, env=laptop).expect(0, "from the laptop")


def test_serve_alone_finds_a_new_digest_and_heals_a_killed_worker(started):
    site = started
    site.serving(watch="5s", webhook=None)
    site.settle()
    runs = site.runs()
    version, _ = site.push()
    runs.wait_for("watch", "Deployed")
    assert site.version() == version

    site.lab.nodes[1].containers()[0].kill()
    runs.wait_for("supervise", "Healed")
    assert (runs.states("watch"), runs.states("supervise")) == (["Deployed"], ["Healed"])
    assert site.version() == version
    assert "rank 1 on n2 exited" in site.note("healed")["body"]


def test_a_deploy_starts_from_its_form_in_a_browser(quiet, unavailable):
    if not (shutil.which("chromium") and find_spec("playwright")):
        unavailable("it needs chromium and playwright")
    runs = quiet.runs()
    version, image = quiet.push()
    form = f"{quiet.server.ui_url}/deployments/deployment/{runs.deployment('deploy/preheat')['id']}/run"
    with browser.signed_in(quiet.server, viewport={"width": 1280, "height": 1000}) as page:
        browser.visit(page, form, page.get_by_role("button", name="Submit"))
        browser.choose(page, str(quiet.recipe))
        browser.choose(page, quiet.name)
        page.get_by_role("button", name="Submit").click()
        run = runs.wait_for("deploy", "Deployed")
        assert run["name"] == f"deploy chat on {quiet.name} (nightly:latest)"
        assert {"chat", quiet.name} <= set(run["tags"])
        tasks = page.get_by_role("tab", name="Task Runs")
        browser.visit(page, quiet.server.run_url(run["id"]), tasks)
        page.get_by_text("Deployed", exact=True).first.wait_for()
        tasks.click()
        page.get_by_text("launch · n2").first.wait_for()
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("timeline").first.wait_for()

        [chat] = preheat.status(quiet.cluster, "chat").services
        summary = page.get_by_role("link").filter(has_text=f"chat on {quiet.name}: deployed")
        browser.visit(page, _target(page, summary), page.get_by_role("heading", name="What changed"))
        said = page.locator(".prose", has_text="What changed").inner_text()
        assert f"Serving now: lab/tiny at {chat.endpoint}/v1, image nightly:latest" in said
        assert re.search(rf"image: nightly:latest \(\w+\) -> nightly:latest \({image.digest[7:19]}\)", said)

        link = page.get_by_role("link", name=f"What serves on {quiet.name}")
        browser.visit(page, form.removesuffix("/run") + "?tab=Description", link)
        row = page.get_by_role("row").filter(has_text=chat.release)
        browser.visit(page, _target(page, link), row)
        cells = [
            "chat",
            "serving",
            "nightly:latest",
            chat.release,
            "lab/tiny",
            f"{chat.endpoint}/v1",
            "n1,",
            "n2",
        ]
        assert row.inner_text().split() == cells
        assert page.get_by_role("table").evaluate("t => t.scrollWidth <= t.parentElement.clientWidth")
    assert quiet.version() == version


def _target(page, link):
    return urljoin(page.url, link.get_attribute("href"))


def test_a_run_from_a_form_keeps_its_name_and_speaks_of_the_forms_fields(quiet):
    runs = quiet.runs()
    form = runs.deployment(f"deploy/chat@{quiet.name}")["id"]
    run = runs.ended(
        create_run(quiet.server, form, {"service": " chat\n", "set": ["prt=1"]}, name="Port for Q3")
    )

    assert (run["name"], run["state_name"], run["state_type"]) == ("Port for Q3", "Refused", "FAILED")
    assert 'The field "Set": prt is not a recipe key' in run["state"]["message"]
    assert "Serving now: lab/tiny at http://" in run["state"]["message"]
    wait_until(lambda: run["id"] in quiet.serve.command.output, "the run's process to end")
    assert "unexpected exception" not in quiet.serve.command.output


def test_a_cancel_during_the_boot_brings_the_old_release_back(quiet, lab):
    runs, before = quiet.runs(), quiet.version()
    _, image = quiet.push(STANDIN_LOAD_S="600")
    run = runs.start(f"deploy/chat@{quiet.name}")

    def is_booting(node):
        return any(image.digest[7:] in each.attrs["Config"]["Image"] for each in node.containers())

    wait_until(lambda: all(map(is_booting, lab.nodes[:2])), "the new ranks")
    quiet.server.request("POST", f"/flow_runs/{run}/set_state", {"state": {"type": "CANCELLING"}})
    assert runs.ended(run)["state_name"] == "Cancelled"
    summary = {"artifacts": {"flow_run_id": {"any_": [run]}, "key": {"any_": ["summary"]}}}
    [page] = wait_until(lambda: quiet.server.request("POST", "/artifacts/filter", summary), "its summary")
    assert page["description"].endswith("cancelled")
    assert wait_until(quiet.version, "the old release") == before
    assert runs.ended(runs.start(f"supervise/chat@{quiet.name}"))["state_name"] == "Healed"


def test_the_chores_run_as_their_schedules_would_start_them(quiet):
    runs = quiet.runs()
    for name in (f"prefetch/chat@{quiet.name}", f"prune/all@{quiet.name}"):
        assert runs.deployment(name)["schedules"][0]["schedule"]["cron"] == LEAP_DAY
        assert runs.ended(runs.start(name))["state_name"] in ("Prefetched", "Pruned")
    small = {"concurrency": [1], "input_len": [8], "output_len": [4]}
    assert runs.ended(runs.start(f"benchmark/chat@{quiet.name}", **small))["state_name"] == "Measured"
    assert runs.ended(runs.start(f"evaluate/chat@{quiet.name}"))["state_name"] == "Evaluated"


def test_a_new_digest_is_prefetched_at_once_and_waits_for_the_window(quiet):
    runs, before = quiet.runs(), quiet.version()
    _, image = quiet.push()
    opens = (datetime.now(UTC) + timedelta(hours=2)).replace(second=0, microsecond=0)
    window = f"{opens:%H:%M}-{opens + timedelta(minutes=1):%H:%M}"
    assert runs.ended(runs.start(f"watch/chat@{quiet.name}", window=window))["state_name"] == "Waiting"
    assert quiet.version() == before
    for node in quiet.lab.nodes[:2]:
        assert node.docker.images.get(f"preheat-pinned:{image.digest.replace(':', '-')}")
    wanted = {"flow_runs": {"expected_start_time": dict.fromkeys(("before_", "after_"), opens.isoformat())}}
    assert window in [
        run["parameters"].get("window") for run in quiet.server.request("POST", "/flow_runs/filter", wanted)
    ]


def test_a_restart_lets_a_deploy_finish_and_changes_only_what_the_file_changed(quiet):
    runs = quiet.runs()

    def registered():
        watch = runs.deployment(f"watch/chat@{quiet.name}")
        automations = quiet.server.request("POST", "/automations/filter", {})
        ours = {each["id"]: each["updated"] for each in automations if quiet.name in each["name"]}
        return watch and watch["schedules"], ours

    first = registered()
    in_flight = runs.start(f"deploy/chat@{quiet.name}", force=True)
    wait_until(lambda: runs.of("deploy"), "the deploy to begin")
    quiet.serve.stop()
    assert runs.ended(in_flight)["state_name"] == "Deployed"

    before = quiet.lab.serving()["boot"]
    assert "Registered" not in quiet.serving(webhook=None).output
    runs.wait_for("supervise", "Healthy")
    assert registered() == first and all(first)

    assert f"Removed watch/chat@{quiet.name}" in quiet.serve.using({"name": quiet.name}).output
    assert registered() == (None, {})
    assert quiet.lab.serving()["boot"] == before
