import shutil
import uuid
from importlib.util import find_spec

from prefect import flow

from preheat.tasks.benchmark import publish_result
from tests.bench.results import result
from tests.lab import browser
from tests.lab.harness.system import wait_until

OVERFLOW = "page => Math.max(...[page, ...page.children].map(each => each.scrollWidth)) - page.clientWidth"


def test_the_benchmarks_tables_and_charts_fit_a_window_of_1280_px(prefect_server, unavailable):
    if not (shutil.which("chromium") and find_spec("playwright")):
        unavailable("it needs chromium and playwright")
    service = f"chat-{uuid.uuid4().hex[:8]}"
    subject = {"service": service, "image": "registry.example/team/engine:nightly"}
    found = result(12, concurrency=[1, 4096], goodput={"ttft_ms": 500}, subject=subject)
    flow(lambda: publish_result(found, (), print), name="measure")()
    wanted = {"artifacts": {"key": {"any_": [f"benchmark-{service}"]}}}
    [artifact] = wait_until(lambda: prefect_server.request("POST", "/artifacts/filter", wanted))
    with browser.signed_in(prefect_server, viewport={"width": 1280, "height": 1000}) as page:
        shown = page.get_by_test_id("markdown-display")
        tables = shown.locator("table")
        # Prefect shows the text and the charts first, and the tables once their plugin has loaded.
        browser.visit(page, f"{prefect_server.ui_url}/artifacts/artifact/{artifact['id']}", tables.first)
        shown.locator("img").wait_for()
        assert tables.count() == 2
        assert shown.evaluate(OVERFLOW) <= 0
        assert "Release: r1" in shown.inner_text() and subject["image"] in shown.inner_text()
