"""Prometheus counters, one for each sum in a `Tally`. A saving can be negative, so it is the difference of two."""

import os
from collections.abc import Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from gistline.proxy.reporting.figures import BOOKS, SAVINGS, Book, Names, Tally, postings
from gistline.proxy.reporting.records import Record

_MOST_MODELS, _MOST_REASONS = 50, 200
_PREFIXES = {"real": "gistline_", "estimate": "gistline_estimated_", "spend": "gistline_thinkqe_"}
_SCOPES = {"real": "", "estimate": ", as shadow mode estimates it", "spend": ", for ThinkQE"}
_MEANINGS = {
    "requests": "Client requests",
    "failed_requests": "Requests that failed or were cancelled",
    "unpriced_requests": "Requests with no known price",
    "requests_with_loss": "Requests that sent more than the client did",
    "input_tokens_original": "Input tokens as clients sent them",
    "input_tokens_sent": "Input tokens sent upstream",
    "input_tokens_cleared": "Input tokens that the provider then cleared",
    "output_tokens_added": "Output tokens that gistline caused",
    "tokens_lost": "Input tokens by which those requests grew",
    "cost_original": "What the direct requests would have cost",
    "cost_actual": "What the requests cost",
    "cost_of_failed": "What failed requests cost",
}
_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Metrics:
    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()
        self._models, self._reasons = Names(_MOST_MODELS), Names(_MOST_REASONS)
        self._sums = {
            book: {
                name: Counter(
                    _PREFIXES[book] + name + "_dollars" * name.startswith("cost"),
                    meaning + _SCOPES[book],
                    ("route", "model", "arm"),
                    registry=registry,
                )
                for name, meaning in _MEANINGS.items()
                if book != "spend" or name not in SAVINGS
            }
            for book in BOOKS
        }
        self._responses = Counter("gistline_responses", "Responses by status", ("route", "status"), registry=registry)
        self._decisions = Counter(
            "gistline_decisions", "Decisions on whole requests", ("route", "action", "reason"), registry=registry
        )
        self._duration = Histogram(
            "gistline_request_duration_seconds", "To the last byte", ("route",), buckets=_SECONDS, registry=registry
        )
        self._counters = cache(self._labelled)

    def _labelled(self, book: Book, *labels: str) -> list[tuple[str, Counter]]:
        return [(name, counter.labels(*labels)) for name, counter in self._sums[book].items()]

    def observe(self, record: Record) -> None:
        route = record.route or ""
        for book, posted in postings(record):
            tally = Tally()
            has_succeeded = tally.add(posted)
            model = self._models.bounded(record.model, may_add=has_succeeded)  # a mistyped name takes no place
            for name, counter in self._counters(book, route, model, record.arm):
                if (amount := getattr(tally, name)) > 0:
                    counter.inc(amount)
        self._responses.labels(route, record.status).inc()
        self._duration.labels(route).observe(record.duration_ms / 1000)
        for decision in record.decisions if has_succeeded else ():
            if not decision.result:
                self._decisions.labels(route, decision.action, self._reasons.bounded(decision.reason)).inc()

    def collect(self) -> Iterator[Metric]:
        """With several workers, prometheus-client keeps the values in files in a folder that they share."""
        is_shared = "PROMETHEUS_MULTIPROC_DIR" in os.environ
        collector = MultiProcessCollector(None) if is_shared else self._registry  # type: ignore[no-untyped-call]
        for metric in collector.collect():
            metric.samples = [sample for sample in metric.samples if not sample.name.endswith("_created")]
            if metric.name.startswith("gistline_"):
                yield metric

    def exposition(self) -> bytes:
        return generate_latest(self)
