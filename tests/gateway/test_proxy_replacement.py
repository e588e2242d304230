"""Starting, replacing and ending the proxy, and its certificate."""

import asyncio
import datetime
import ipaddress
import json
import select
import socket
import ssl

import aiohttp
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from preheat.gateway.proxy import folder, sockets
from tests.gateway.proxying import CHAT, DONE, EVENT, chat, head, scenario, status_of, until


@scenario
async def test_a_replacement_refuses_no_connection_and_cuts_no_request(rig):
    (engine,) = await rig.serving("a")
    old = rig.proxy
    await rig.route(engine, replica="later", model="later", held=True)
    stream, held = await rig.send(chat(stream=True)), rig.later(chat("later"))
    await old.holds(1)
    kept_alive, writer = await rig.connect()
    statuses, done = [], asyncio.Event()

    async def keep_asking():
        while not done.is_set():
            reader, asking = await rig.connect(head(CHAT, "Connection: close", body=json.dumps(chat())))
            statuses.append(await status_of(reader))
            asking.close()

    async with asyncio.TaskGroup() as clients:
        for _ in range(16):
            clients.create_task(keep_asking())
        await rig.start("second")
        retired = await old.control("POST", "/retire")
        before = len(statuses)
        writer.write(head(body=json.dumps(chat())).encode())
        await until(lambda: len(statuses) > before + 100)
        done.set()

    assert set(statuses) == {200}
    assert retired.instance.retiring and not retired.instance.ready
    last = await kept_alive.read()
    assert last.startswith(b"HTTP/1.1 200") and b"Connection: close" in last
    await rig.route(engine, replica="later", model="later")
    assert await held == (200, "a")
    assert (await old.status()).requests == 1
    engine.go.set()
    assert await stream.read() == EVENT + DONE
    assert await old.process.wait() == 0

    assert await (await rig.spawn("first")).wait() == 0
    assert (rig.folder / "first.log").read_text().count("listening on") == 1
    assert not (rig.folder / folder.instance_file("first")).exists()


def test_a_retiring_socket_gets_no_new_connection_while_it_has_a_successor():
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as old:
        address = old.getsockname()
        with socket.create_server(address, reuse_port=True) as new:
            sockets.prefer_successor(old)
            for _ in range(30):
                socket.create_connection(address).close()

            assert select.select([old, new], [], [])[0] == [new]


@scenario
async def test_sigterm_drains_and_the_same_instance_can_start_again(rig):
    (engine,) = await rig.serving("a")
    stream = await rig.send(chat(stream=True))

    rig.proxy.process.terminate()

    await until(lambda: '"retiring": true' in (rig.folder / folder.instance_file("first")).read_text())
    with pytest.raises(ConnectionRefusedError):
        await rig.connect()
    engine.go.set()
    assert await stream.read() == EVENT + DONE
    await rig.client.connector.close()
    assert await rig.proxy.process.wait() == 0
    await rig.start()
    reader, _ = await rig.connect(head(body=json.dumps(chat())))
    assert await status_of(reader) == 200


@scenario
async def test_a_port_in_use_or_a_missing_certificate_is_named(rig):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        rig.configure(port=taken.getsockname()[1])
        assert await (await rig.spawn("port")).wait() == 1
    rig.configure(tls_cert="/no/cert.pem", tls_key="/no/key.pem")
    assert await (await rig.spawn("tls")).wait() == 1

    assert f"cannot listen on 127.0.0.1:{rig.settings.port}" in (rig.folder / "port.log").read_text()
    assert "The gateway cannot read the certificate /no/cert.pem" in (rig.folder / "tls.log").read_text()


@scenario
async def test_tls_follows_a_renewed_certificate_once_both_files_agree(rig):
    (first, first_key), (renewed, renewed_key) = self_signed("first"), self_signed("renewed")
    rig.write("cert.pem", first)
    rig.write("key.pem", first_key)
    rig.configure(tls_cert=str(rig.folder / "cert.pem"), tls_key=str(rig.folder / "key.pem"))
    (engine,) = await rig.serving("a")
    with pytest.raises(aiohttp.ClientConnectionError):
        await rig.ask(chat())
    rig.url = rig.url.replace("http:", "https:")
    stream = await rig.send(chat(stream=True), ssl=ssl.create_default_context(cadata=first))

    for name, text, valid in [("cert.pem", renewed, first), ("key.pem", renewed_key, renewed)]:
        rig.write(name, text)
        await rig.reload()
        assert await rig.ask(chat(), ssl=ssl.create_default_context(cadata=valid)) == (200, "a")
    assert await stream.content.readexactly(len(EVENT)) == EVENT
    engine.kill()
    with pytest.raises(aiohttp.ClientPayloadError):
        await stream.read()


def self_signed(name):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    day = datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = builder.add_extension(loopback, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem).decode(), private.decode()
