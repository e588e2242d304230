"""The head's routes."""

import asyncio
import collections
import dataclasses
import math

from .completion import Completion, prompt_of, tokenize
from .group import PEER_GONE, WorkerLost
from .metrics import Meter
from .server import Rejected

_OPEN_ROUTES = ("/health", "/metrics", "/standin")


class Api:
    def __init__(self, boot, head, report):
        self._options, self._settings, self._log = boot.options, boot.settings, boot.log
        self._boot, self._head, self._report = boot, head, report
        self.state = "starting"
        self.running = 0
        self._totals = collections.Counter()
        self._paths = collections.Counter()
        self._recent = collections.deque(maxlen=1000)
        self._warm_at = None
        self._meter = Meter(self._options, self._settings)
        self._routes = self._shared_routes() | (
            self._vllm_routes() if self._options.vllm else self._sglang_routes()
        )

    def _shared_routes(self):
        pooling = {"/v1/embeddings": self._embed, "/v1/rerank": self._rerank, "/v1/score": self._score}
        pooling |= {"/rerank": self._rerank, "/score": self._score}
        generating = {"/v1/completions": self._complete, "/v1/chat/completions": self._complete}
        return (pooling if self._options.pooling else generating) | {
            "/health": self._health,
            "/v1/models": self._models,
            "/tokenize": self._tokenize,
            "/standin": self._describe,
            "/standin/requests": lambda _: list(self._recent),
            "/standin/settings": lambda exchange: self._settings.update(exchange.json()) or {},
        }

    def _vllm_routes(self):
        return {"/metrics": self._metrics, "/version": lambda _: {"version": self._settings.version}}

    def _sglang_routes(self):
        routes = {f"/{get}{kind}_info": self._info for get in ("", "get_") for kind in ("server", "model")}
        if "--enable-metrics" in self._options.flags:
            routes["/metrics"] = self._metrics
        return routes | {
            "/health_generate": self._health,
            "/v1/tokenize": self._tokenize,
            "/get_load": self._load,
            "/flush_cache": self._flush,
        }

    async def handle(self, exchange):
        path, key = exchange.path, self._options.api_key
        self._paths[path] += 1
        guarded = path.startswith("/v1") if self._options.vllm else not path.startswith(_OPEN_ROUTES)
        if key and guarded and exchange.headers.get("authorization") != f"Bearer {key}":
            raise Rejected(401, "Unauthorized")
        if path not in self._routes:
            raise Rejected(404, "Not Found")
        content = self._routes[path](exchange)
        if asyncio.iscoroutine(content):
            content = await content
        if content is not None:
            exchange.reply(content)

    async def _health(self, _):
        if self.state != "up":
            raise Rejected(503, self.state)
        if not self._options.vllm:
            await self._step()
        return ""

    async def _step(self):
        try:
            await self._head.step()
        except WorkerLost:
            self._crash(PEER_GONE)

    def _crash(self, line):
        """As real vLLM does: answer 500, then exit with code 0."""
        if self.state != "dead":
            self.state = "dead"
            self._log.line("EngineCore encountered a fatal error.", "ERROR")
            self._log.line(line, "ERROR")
            asyncio.get_running_loop().call_later(1, self._log.die, "Shutting down", 0)
        raise Rejected(500, "EngineCore encountered an issue. See stack trace (above) for the root cause.")

    async def _admit(self, exchange):
        body = exchange.json()
        self._recent.append({"path": exchange.path, "body": body})
        if self._options.vllm and body.get("model") not in (None, *self._options.names):
            raise Rejected(404, f"The model `{body['model']}` does not exist.")
        if self._settings.fault == "first-request" or self.state == "dead":
            self._crash(self._settings.log_line or "RuntimeError: the stand-in failed its first request")
        await self._step()
        return body

    async def _complete(self, exchange):
        self.running += 1
        self._totals["peak_running"] = max(self._totals["peak_running"], self.running)
        try:
            body = await self._admit(exchange)
            completion = Completion(exchange, body, self._options, self._settings, self._boot.cues)
            await self._misbehave(body)
            await self._fetch_prefill(body)
            self._warm_at = self._warm_at or exchange.arrived + self._settings.first_request_s
            await completion.send(max(exchange.arrived, self._warm_at), self._meter)
            self._totals.update(completion.usage, completed=1)
        finally:
            self.running -= 1

    async def _misbehave(self, body):
        await self._boot.hold("requests")
        if "user" in body:
            self._boot.cues.note("asked")
        else:
            await self._boot.cues.reach("benchmark" if body.get("ignore_eos") else "warmup")
        self._totals["started"] += 1
        if self._settings.fail_every and self._totals["started"] % self._settings.fail_every == 0:
            raise Rejected(500, "the stand-in dropped this request")
        while self._settings.fault == "request-hang" or body.get("prompt", 0) == self._settings.hold_prompt:
            await asyncio.sleep(0.05)

    async def _fetch_prefill(self, body):
        if self._options.role != "serve" and body.get("bootstrap_room") is None:
            raise Rejected(400, "Disaggregated request received without bootstrap room id")
        if self._options.role == "decode":
            address = body.get("bootstrap_host"), body.get("bootstrap_port") or 8998
            try:
                (await asyncio.open_connection(*address))[1].close()
            except OSError as error:
                raise Rejected(500, f"Decode handshake failed with {address}: {error}") from error

    async def _embed(self, exchange):
        texts = _listed((await self._admit(exchange))["input"])
        vectors = [_vector(text, self._settings.fault) for text in texts]
        vectors = [[number * (1 - self._settings.drift) for number in vector] for vector in vectors]
        data = [{"object": "embedding", "index": i, "embedding": v} for i, v in enumerate(vectors)]
        return {"object": "list", "data": data, "usage": {"prompt_tokens": len(str(texts).split())}}

    async def _rerank(self, exchange):
        body = await self._admit(exchange)
        scores = [(_likeness(body["query"], text), i, text) for i, text in enumerate(body["documents"])]
        scores.sort(reverse=True)
        if not self._options.vllm:
            return [{"index": i, "score": score, "document": text} for score, i, text in scores]
        return {
            "results": [{"index": i, "relevance_score": s, "document": {"text": t}} for s, i, t in scores]
        }

    async def _score(self, exchange):
        body = await self._admit(exchange)
        scores = [_likeness(_listed(body["text_1"])[0], text) for text in _listed(body["text_2"])]
        return {"data": [{"object": "score", "index": i, "score": score} for i, score in enumerate(scores)]}

    def _models(self, _):
        card = {"object": "model", "root": self._options.model, "max_model_len": self._options.max_model_len}
        cards = [{"id": name, "owned_by": self._options.engine, **card} for name in self._options.names]
        return {"object": "list", "data": cards}

    def _tokenize(self, exchange):
        _, ids = prompt_of(exchange.json())
        return {"count": len(ids), "max_model_len": self._options.max_model_len, "tokens": ids}

    def _load(self, _):
        queued = self._settings.queued
        return [{"num_reqs": self.running + queued, "num_waiting_reqs": queued, "num_tokens": 0}]

    def _flush(self, _):
        if self.running:
            raise Rejected(400, "Cache not flushed because there are pending requests.")
        return "Cache flushed."

    def _info(self, _):
        options = self._options
        return {
            "model_path": options.model,
            "served_model_name": options.names[0],
            "is_generation": not options.pooling,
            "context_length": options.max_model_len,
            "disaggregation_mode": options.get("--disaggregation-mode", "null"),
            "dp_size": 1,
            "version": self._settings.version,
        }

    def _metrics(self, _):
        return self._meter.page(self.running, self._totals)

    def _describe(self, _):
        own = self._report()
        counts = {"running": self.running, "totals": self._totals, "paths": self._paths}
        more = {"state": self.state, "settings": dataclasses.asdict(self._settings)}
        return own | counts | more | {"ranks": [own, *self._head.reports]}


def _listed(value):
    return value if isinstance(value, list) and not isinstance(value[0], int) else [value]


def _vector(text, fault=""):
    counts = [0.01] * 64
    for token in tokenize(text.lower()) if isinstance(text, str) else text:
        counts[token % 64] += 1
    return [0.0 if fault == "garbage" else count / math.hypot(*counts) for count in counts]


def _likeness(one, other):
    return sum(a * b for a, b in zip(_vector(one), _vector(other), strict=True))
