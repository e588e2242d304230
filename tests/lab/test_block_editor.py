"""Prefect's block editor, on blocks that an earlier release stored."""

import shutil
import uuid
from importlib.util import find_spec

import pytest

from preheat.blocks.upgrading import upgrade_blocks
from preheat.server.stored import find_cluster, find_secrets
from tests.lab import browser
from tests.upgrade.stored_blocks import CLUSTER, CREDENTIALS, shown, store_as


@pytest.fixture
def page(prefect_server, name, unavailable):
    """After `name`: while Playwright's event loop runs, Prefect's methods return coroutines."""
    if not (shutil.which("chromium") and find_spec("playwright")):
        unavailable("it needs chromium and playwright")
    with browser.signed_in(prefect_server, viewport={"width": 1280, "height": 1000}) as page:
        yield page


@pytest.fixture
def name(prefect_server, tmp_path, monkeypatch):
    monkeypatch.setenv("PREHEAT_HOME", str(tmp_path))
    name = f"rack-{uuid.uuid4().hex[:8]}"
    store_as("01432fe", prefect_server, name)
    upgrade_blocks(prefect_server)
    return name


def edit(page, server, kind, name, landmark):
    url = f"{server.ui_url}/blocks/block/{shown(server, kind, name)['id']}/edit"
    browser.visit(page, url, page.get_by_text(landmark).first)
    assert page.locator(".cm-content").count() == 0


def secrets_in(server, name):
    found = find_secrets(name, find_cluster("local"), server)
    return {key: found.held_by(name, key) for key in ("MINE", "LINES", "HF_TOKEN", "NEW")}


def section(page, title):
    return page.locator("div.group", has=page.get_by_text(title, exact=True)).last


def save(page):
    page.get_by_role("button", name="Save").click()
    page.wait_for_url(lambda url: not url.endswith("/edit"))


def refused(page, words):
    page.get_by_role("button", name="Save").click()
    page.get_by_text(words).first.wait_for()


def test_a_secret_is_added_beside_the_others_and_a_trailing_comma_erases_none(page, prefect_server, name):
    before = secrets_in(prefect_server, name)
    edit(page, prefect_server, CREDENTIALS, name, "Secret 3")
    row = section(page, "Secret 3 (Optional)")
    row.get_by_label("Name").fill("NEW\n")
    row.get_by_label("Value").fill('made-up",')
    save(page)
    after = before | {"NEW": 'made-up",'}
    assert secrets_in(prefect_server, name) == after
    assert "made-up" not in str(shown(prefect_server, CREDENTIALS, name))

    edit(page, prefect_server, CREDENTIALS, name, "Secret 3")
    section(page, "Other secrets (Optional)").get_by_role("button").first.click()
    page.get_by_role("menuitem", name="Use JSON Input").click()
    page.locator(".cm-content").click()
    page.keyboard.press("Control+End")
    page.keyboard.type(",")
    refused(page, "Invalid JSON")
    assert secrets_in(prefect_server, name) == after


def test_a_cluster_is_edited_twice_and_changes_only_where_it_was_edited(page, prefect_server, name):
    before = find_cluster(name, prefect_server)
    edit(page, prefect_server, CLUSTER, name, "Data folder")
    variables = section(page, "Environment variables (Optional)")
    variables.get_by_role("button", name="Add item").click()
    variables.get_by_label("Name", exact=True).nth(4).fill("NEW")
    variables.get_by_label("Value").nth(4).fill("a,b,")
    save(page)
    after = before.model_copy(update={"env": before.env | {"NEW": "a,b,"}})
    assert find_cluster(name, prefect_server) == after

    # With no reload in between, the editor used to put each field's default in place of its value.
    page.go_back()
    address = page.get_by_label("Fabric address").nth(1)
    address.fill("10.0.0.256")
    refused(page, "an IP address")
    assert find_cluster(name, prefect_server) == after
    address.fill(" 10.0.0.2\n")
    save(page)
    nodes = (after.nodes[0], after.nodes[1].model_copy(update={"fabric_ip": "10.0.0.2"}))
    assert find_cluster(name, prefect_server) == after.model_copy(update={"nodes": nodes})
