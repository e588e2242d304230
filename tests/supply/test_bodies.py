"""Every way in which a server may frame a body, read with and without TLS."""

import contextlib
import random
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from preheat.agent.blobs.trouble import Trouble
from preheat.agent.blobs.web import Web

DATA = random.Random(0).randbytes(700_001)


class Framings(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.clients.append(self.client_address)
        length = b"Content-Length: %d\r\n" % len(DATA)
        headers, body = {
            "/length": (length, DATA),
            "/closing": (length + b"Connection: close\r\n", DATA),
            "/to-the-end": (b"Connection: close\r\n", DATA),
            "/chunked": (b"Transfer-Encoding: chunked\r\n", b"%x\r\n%b\r\n0\r\n\r\n" % (len(DATA), DATA)),
            "/stalling": (length, DATA[:1000]),
        }[self.path]
        self.close_connection = b"close" in headers
        self.wfile.write(b"HTTP/1.1 200 OK\r\n" + headers + b"\r\n" + body)


@pytest.fixture(params=["http", "https"])
def served(request, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Framings) as server:
        server.clients, trust = [], None
        if request.param == "https":
            key, certificate = tmp_path / "key", tmp_path / "certificate"
            make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -addext subjectAltName=IP:127.0.0.1"
            subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True)
            own = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            own.load_cert_chain(certificate, key)
            server.socket = own.wrap_socket(server.socket, server_side=True)
            trust = ssl.create_default_context(cafile=certificate)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        server.url, server.trust = f"{request.param}://127.0.0.1:{server.server_port}", trust
        yield server
        server.shutdown()


def read(web, url):
    buffer, parts = memoryview(bytearray(100_000)), []
    with web.request(url, {}) as reply:
        while count := reply.readinto(buffer):
            parts.append(bytes(buffer[:count]))
    return b"".join(parts)


@pytest.mark.parametrize(
    ("framing", "connections"), [("length", 1), ("closing", 2), ("to-the-end", 2), ("chunked", 2)]
)
def test_a_body_arrives_whole_and_its_connection_is_used_again_if_it_can_be(served, framing, connections):
    with contextlib.closing(Web(30, served.trust, direct=True)) as web:
        assert [read(web, f"{served.url}/{framing}") for _ in range(2)] == [DATA, DATA]
    assert len(set(served.clients)) == connections


def test_a_body_that_stalls_times_out(served):
    with pytest.raises(Trouble, match="timed out"):
        read(Web(0.5, served.trust, direct=True), f"{served.url}/stalling")
