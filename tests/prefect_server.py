"""One real Prefect server for the whole test session."""

import os
import sys
from unittest import mock

import pytest

from preheat.server.background import start_server, stop_server
from preheat.server.settings import client_settings


def _in_home(home):
    return mock.patch.dict(os.environ, PREHEAT_HOME=str(home), PREHEAT_SERVER_PORT="0")


def _reread_settings():
    if "prefect.context" in sys.modules:
        sys.modules["prefect.context"].refresh_global_settings_context()


def _flush_logs_and_events():
    """Prefect would send them at exit, and retry for a long while against a server that has gone."""
    if "prefect.flow_engine" in sys.modules:
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        APILogWorker.drain_all(timeout=30)
        EventsWorker.drain_all(timeout=30)


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    """The Server, with its settings in os.environ. PREHEAT_TEST_SERVER_HOME keeps one up between sessions."""
    kept = os.environ.get("PREHEAT_TEST_SERVER_HOME")
    home = kept or tmp_path_factory.mktemp("server-home")
    with _in_home(home):
        server = start_server(lambda _: None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_HOME", str(tmp_path_factory.mktemp("prefect-home")))
        for name, value in client_settings(server).items():
            patch.setenv(name, value)
        _reread_settings()
        yield server
        _flush_logs_and_events()
    if not kept:
        with _in_home(home):
            stop_server()
