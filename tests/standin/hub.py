"""A local Hugging Face Hub. Point HF_ENDPOINT at its `url`.

As on the real one, large files redirect to signed URLs on a second origin, which takes no token. A link is
bound to the `Range` that `/resolve/` was sent, and requests to `/resolve/` count against a quota.
"""

import collections
import contextlib
import dataclasses
import json
import math
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

from tests.standin.repos import Repo, model_files

__all__ = ["Hub", "model_files"]

_PAGE = 1000
_PACED = 1 << 16
_API = re.compile(r"/api/models/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+))?/?")
_RESOLVE = re.compile(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)")
Request = collections.namedtuple("Request", "client method path range authorization")


@dataclasses.dataclass
class Faults:
    """A number says how many of the next requests, or downloads of large files, are hit."""

    down: bool = False
    throttle: int = 0
    retry_after: int = 1
    throttled_path: str = ""
    """Only requests whose path holds this are throttled."""
    rate_limit: bool = False
    """Say how long to wait in `RateLimit`, as the real Hub does, and not in `Retry-After`."""
    away: int = 0
    expire: int = 0
    stall: int = 0
    cut: int = 0
    corrupt: int = 0
    after_bytes: int | None = None
    """Where a stall or a cut comes in the response. By default, half way."""
    ignore_ranges: bool = False
    url_lifetime_s: float = 3600
    quota: tuple[int, int] = (3000, 300)
    """Resolves, and the seconds of their fixed window. This is the real Hub's for a user with no token."""
    no_cdn: bool = False
    """Serve large files from `/resolve/` itself, as some mirrors do."""
    connection_rate: float | None = None
    """The most bytes a second that one connection gives."""


class Hub:
    def __init__(self, host="127.0.0.1"):
        self.repos = {}
        self.renamed = {}
        """New names by old ones, which redirect."""
        self.lock = threading.Lock()
        self.key = 0
        self.released = threading.Event()
        self.reset()
        self._servers = [_Server((host, 0), _Handler) for _ in range(2)]
        self.url, self.cdn_url = (f"http://{host}:{server.server_address[1]}" for server in self._servers)
        for server in self._servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()

    def publish(self, repo, files=None, *, branch="main", token=None, private=False):
        """Commit the whole of `files` (names to text, bytes, Path or Synthetic) and return the commit."""
        held = self.repos.setdefault(repo, Repo())
        held.token, held.private = token, private
        return held.commit(model_files(seed=repo) if files is None else files, branch)

    def files(self, repo, revision="main"):
        held = self.repos[repo]
        return held.commits[held.refs.get(revision, revision)]

    def reset(self):
        """Clear faults and counters, and end stalled downloads."""
        self.released.set()
        self.released = threading.Event()
        self.faults = Faults()
        self.requests = []
        self.resolves = collections.Counter()
        """By file name."""
        self._window_ends, self._spent = 0, 0
        self.sent = collections.Counter()
        """Bytes of file contents, by file name."""

    @property
    def bytes_sent(self):
        return self.sent.total()

    def expire_links(self):
        self.key += 1

    def count_resolve(self, name):
        allowed, seconds = self.faults.quota
        with self.lock:
            if (now := time.monotonic()) >= self._window_ends:
                self._window_ends, self._spent = now + seconds, 0
            if self._spent >= allowed:
                limit = f'"resolvers";r=0;t={math.ceil(self._window_ends - now)}'
                raise _Refusal(429, "TooManyRequests", RateLimit=limit)
            self._spent += 1
            self.resolves[name] += 1

    def strikes(self, fault):
        with self.lock:
            left = getattr(self.faults, fault)
            setattr(self.faults, fault, max(left - 1, 0))
            return left > 0

    def close(self):
        self.released.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def _sibling(path, file, with_metadata):
    if not with_metadata:
        return {"rfilename": path}
    lfs = {"lfs": {"sha256": file.etag, "size": file.size, "pointerSize": 134}} if file.lfs else {}
    return {"rfilename": path, "size": file.size, "blobId": file.entry(path)["oid"]} | lfs


class _Server(ThreadingHTTPServer):
    request_queue_size = 512


class _Refusal(Exception):
    def __init__(self, status, code, **headers):
        self.status, self.code, self.headers = status, code, headers


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def do_GET(self):
        self.hub = hub = self.server.hub
        noted = self.headers["Range"], self.headers["Authorization"]
        hub.requests.append(Request(self.client_address[0], self.command, self.path, *noted))
        if hub.faults.down or hub.strikes("away"):
            self.close_connection = True
            return
        try:
            self._route(urlsplit(self.path))
        except _Refusal as refusal:
            headers = {"X-Error-Code": refusal.code} | refusal.headers
            self._json({"error": refusal.code}, refusal.status, headers)

    do_HEAD = do_GET

    def _route(self, url):
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        faults = self.hub.faults
        if faults.throttled_path in url.path and self.hub.strikes("throttle"):
            limit = {"RateLimit": f'"api";r=0;t={faults.retry_after}'}
            raise _Refusal(
                429, "TooManyRequests", **limit if faults.rate_limit else {"Retry-After": faults.retry_after}
            )
        for old, new in self.hub.renamed.items():
            if (moved := re.sub(f"^(/api/models)?/{old}(?=/|$)", rf"\1/{new}", self.path)) != self.path:
                raise _Refusal(307, "Moved", Location=moved)
        if url.path.startswith("/cdn/"):
            self._signed(url.path.removeprefix("/cdn/"), query)
        elif match := _API.fullmatch(url.path):
            self._listing(*match.groups(), query)
        elif match := _RESOLVE.fullmatch(url.path):
            self._resolve(*match.groups())
        else:
            raise _Refusal(404, "NotFound")

    def _find(self, name, revision, *, download=False):
        repo = self.hub.repos.get(name)
        given = self.headers["Authorization"]
        allowed = repo and (repo.token is None or given == f"Bearer {repo.token}")
        if not repo or (repo.private and not allowed):
            raise _Refusal(404 if given else 401, "RepoNotFound")
        if download and not allowed:
            raise _Refusal(403 if given else 401, "GatedRepo")
        revision = unquote(revision or "main")
        short = (sha for sha in repo.commits if len(revision) >= 5 and sha.startswith(revision))
        if not (sha := repo.refs.get(revision) or next(short, None)):
            raise _Refusal(404, "RevisionNotFound")
        return repo, sha

    def _listing(self, name, kind, revision, query):
        repo, sha = self._find(name, revision)
        files = repo.commits[sha]
        if kind != "tree":
            card = {"id": name, "sha": sha, "private": repo.private, "gated": bool(repo.token) and "auto"}
            siblings = [_sibling(path, file, "blobs" in query) for path, file in files.items()]
            return self._json(card | {"siblings": siblings})
        folders = sorted({path.rpartition("/")[0] for path in files} - {""})
        entries = [{"type": "directory", "path": path, "oid": sha, "size": 0} for path in folders]
        entries += [file.entry(path) for path, file in files.items()]
        end = int(query.get("cursor", 0)) + _PAGE
        link = f'<{self.hub.url}/api/models/{name}/tree/{sha}?recursive=true&cursor={end}>; rel="next"'
        return self._json(entries[end - _PAGE : end], headers={"Link": link} if end < len(entries) else {})

    def _resolve(self, name, revision, path):
        self.hub.count_resolve(unquote(path))
        repo, sha = self._find(name, revision, download=True)
        if not (file := repo.commits[sha].get(unquote(path))):
            raise _Refusal(404, "EntryNotFound", **{"X-Repo-Commit": sha})
        if not file.lfs or self.hub.faults.no_cdn:
            return self._download(unquote(path), file, {"X-Repo-Commit": sha})
        expires = time.time() + self.hub.faults.url_lifetime_s
        location = f"{self.hub.cdn_url}/cdn/{name}/{sha}/{path}?Expires={expires:.3f}&Signature={file.etag}"
        location += f"&Key={self.hub.key}"
        if bound := self.headers["Range"]:
            location += f"&Range={quote(bound)}"
        linked = {"X-Repo-Commit": sha, "X-Linked-Etag": f'"{file.etag}"', "X-Linked-Size": file.size}
        return self._begin(302, linked | {"Location": location, "Content-Length": 0})

    def _signed(self, target, query):
        owner, name, sha, path = target.split("/", 3)
        file = self.hub.files(f"{owner}/{name}", sha)[unquote(path)]
        valid = query.get("Signature") == file.etag and float(query.get("Expires", 0)) > time.time()
        valid = valid and query.get("Key") == str(self.hub.key)
        valid = valid and query.get("Range") in (None, self.headers["Range"])
        if not valid or (self.command == "GET" and self.hub.strikes("expire")):
            raise _Refusal(403, "AccessDenied")
        self._download(unquote(path), file, {})

    def _download(self, name, file, headers):
        start, end = 0, file.size
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        if ranged := wanted and not self.hub.faults.ignore_ranges:
            start, end = int(wanted[1]), min(int(wanted[2] or end) + 1, end)
            if start >= end:
                raise _Refusal(416, "InvalidRange")
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{file.size}"
        headers |= {"ETag": f'"{file.etag}"', "Accept-Ranges": "bytes", "Content-Length": end - start}
        self._begin(206 if ranged else 200, headers)
        if self.command == "GET":
            self._send(name, file, start, end)

    def _send(self, name, file, start, end):
        hub, released = self.hub, self.hub.released
        fault = next((kind for kind in ("stall", "cut", "corrupt") if file.lfs and hub.strikes(kind)), None)
        if fault in ("stall", "cut"):
            after = hub.faults.after_bytes
            end = min(end, start + ((end - start) // 2 if after is None else after))
            self.close_connection = True
        for number, block in enumerate(self._paced(file.read(start, end))):
            with hub.lock:
                hub.sent[name] += len(block)
            self.wfile.write(
                bytes([block[0] ^ 1]) + block[1:] if fault == "corrupt" and not number else block
            )
        if fault == "stall":
            released.wait()

    def _paced(self, blocks):
        if not (rate := self.hub.faults.connection_rate):
            yield from blocks
            return
        due = time.monotonic()
        for block in map(memoryview, blocks):
            for part in (block[at : at + _PACED] for at in range(0, len(block), _PACED)):
                due += len(part) / rate
                time.sleep(max(due - time.monotonic(), 0))
                yield part

    def _json(self, content, status=200, headers=None):
        body = json.dumps(content).encode()
        self._begin(
            status, {"Content-Type": "application/json", "Content-Length": len(body)} | (headers or {})
        )
        if self.command == "GET":
            self.wfile.write(body)

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
