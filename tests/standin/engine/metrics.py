"""The /metrics page. Its latencies are those of the settings, so a busy machine does not change them."""

_BOUNDS = (0.001, 0.005, 0.01, 0.02, 0.04, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, float("inf"))


class Meter:
    def __init__(self, options, settings):
        self._options, self._settings = options, settings
        self._buckets = dict.fromkeys(_BOUNDS, 0)
        self._firsts = self._ttft_s = self._later = self._decode_s = 0

    def count(self, begin, end):
        """The tokens from `begin` up to `end` of one reply have been made."""
        if not begin:
            ttft = self._settings.seconds(self._settings.ttft_ms)
            self._firsts, self._ttft_s = self._firsts + 1, self._ttft_s + ttft
            self._buckets = {bound: count + (ttft <= bound) for bound, count in self._buckets.items()}
        later = max(end - max(begin, 1), 0)
        self._later += later
        self._decode_s += later * self._settings.seconds(self._settings.tpot_ms)

    def page(self, running, totals):
        vllm, made = self._options.vllm, self._firsts + self._later
        values = {
            "num_requests_running" if vllm else "num_running_reqs": running,
            "num_requests_waiting" if vllm else "num_queue_reqs": self._settings.queued,
            "kv_cache_usage_perc" if vllm else "token_usage": self._settings.kv_cache_used,
            "request_success_total" if vllm else "num_requests_total": totals["completed"],
            "prompt_tokens_total": totals["prompt_tokens"],
            "generation_tokens_total": made if vllm else totals["completion_tokens"],
            "time_to_first_token_seconds_count": self._firsts,
            "time_to_first_token_seconds_sum": self._ttft_s,
            "inter_token_latency_seconds_count": self._later,
            "inter_token_latency_seconds_sum": self._decode_s,
        }
        series = [(name, "", value) for name, value in values.items()]
        for bound, count in self._buckets.items():
            series.append(
                ("time_to_first_token_seconds_bucket", f',le="{bound}"'.replace("inf", "+Inf"), count)
            )
        if not vllm:
            series.append(("realtime_tokens_total", ',mode="decode"', self._later))
        engine = self._options.engine
        return "".join(f'{engine}:{name}{{engine="0"{more}}} {float(n)}\n' for name, more, n in series)
