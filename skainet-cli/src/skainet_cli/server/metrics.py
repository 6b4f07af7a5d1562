"""What /metrics reports. It is counted once for each request, never for each token."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

import skainet

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)


class Metrics:
    """The server's Prometheus counters."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"skainet_{name}", meaning, labels, registry=registry)

        self.responses = counter("requests", "Requests that were answered.", "route", "status")
        self.prompt_tokens = counter("prompt_tokens", "Tokens of prompts, cached or not.")
        self._cached_tokens = counter("cached_tokens", "Tokens of prompts found in the cache.")
        self._completion_tokens = counter("completion_tokens", "Tokens that were generated.")
        self._decoding = counter("decode_seconds", "From first to last token, over all answers.")
        self.active = Gauge(
            "skainet_requests_active", "Requests that run or wait.", registry=registry
        )
        self._first_token = Histogram(
            "skainet_time_to_first_token_seconds",
            "From a prompt's submission to its first token.",
            buckets=_SECONDS,
            registry=registry,
        )

    def count(self, usage: skainet.Usage) -> None:
        self.prompt_tokens.inc(usage.prompt_tokens)
        self._cached_tokens.inc(usage.cached_tokens)
        self._completion_tokens.inc(usage.completion_tokens)
        self._decoding.inc(usage.completion_seconds)
        if usage.completion_tokens:
            self._first_token.observe(usage.prompt_seconds)
