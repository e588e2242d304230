"""A receiver of alerts on a loopback port, and the automations that send them there."""

import contextlib
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prefect.events import emit_event

from preheat.deployments.notifications import notifications
from preheat.server.automations import keep_automations
from preheat.spec.serve_file import ServeFile
from tests.lab.harness import wait_until


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        note = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.notes.append({**note, "path": self.path, "type": self.headers["Content-Type"]})
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


class Inbox:
    """Other tests' events reach it too, so it takes only those about the cluster that has its name."""

    def __init__(self, server, listener, name):
        self.name = name or f"t{uuid.uuid4().hex[:8]}"
        self.url = f"http://127.0.0.1:{listener.server_port}"
        self._server, self.notes, self._taken = server, listener.notes, 0

    def subscribe(self, *tables):
        config = ServeFile.model_validate({"name": self.name, "notify": tables})
        automations = list(notifications(self._server, config, f"{self.name}: "))
        keep_automations(self._server, automations, owning=f"{self.name}: ")
        events = {min(set(notify.on) - {"crashed"}) for notify in config.notify}
        markers = set()

        def each_receiver_hears():
            markers.update(map(self._mark, events))
            paths = {note["path"] for note in self.notes if note["subject"].partition(":")[0] in markers}
            return len(paths) == len(tables)

        # The server loads each automation by itself, some time after it has stored it.
        wait_until(each_receiver_hears, "the server to load the automations")
        return automations

    def take(self, at_least):
        """What has come since the last call, in the order that it happened.

        The server handles two events at once, so a marker can overtake an alert. Those that are due are
        therefore counted, and the marker only gives any others the time to come.
        """
        marker = self._mark()
        wait_until(lambda: any(marker in note["subject"] for note in self.notes), "the marker")
        wait_until(lambda: len(self._untaken()) >= at_least, f"{at_least} alerts")
        new = self._untaken()
        self._taken += len(new)
        return sorted(new, key=lambda note: note["time"])

    def expect(self, *subjects):
        found = [note["subject"].replace(f" on {self.name}", "") for note in self.take(len(subjects))]
        assert found == list(subjects), found

    def _untaken(self):
        return [note for note in self.notes if f"on {self.name}" in note["subject"]][self._taken :]

    def _mark(self, event="failed"):
        marker = uuid.uuid4().hex
        emit_event(f"preheat.{event}", {"prefect.resource.id": marker, "prefect.resource.name": marker})
        return marker


@contextlib.contextmanager
def open_inbox(server, cluster=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as listener:
        listener.notes = []
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        inbox = Inbox(server, listener, cluster)
        try:
            yield inbox
        finally:
            inbox.subscribe()
            listener.shutdown()
