"""Holds the latest cycle's result for HTTP requests, so that cycles and requests never wait for each other."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from http import HTTPStatus
from typing import NamedTuple

from hostcheck.checking import Report
from hostcheck.outputs.metrics.prometheus import LAST_RUN, PAUSED, RUNS, report_series
from hostcheck.outputs.metrics.series import Metric, Series, expose

STALE = Metric("hostcheck_stale", "Whether the checks are overdue or have failed.")
FAILED_RUNS = Metric("hostcheck_run_errors_total", "Checks that ended in an error of hostcheck's own.")
DURATION = Metric("hostcheck_last_run_duration_seconds", "How long the last check took.")
CONFIG_IS_GOOD = Metric("hostcheck_config_last_reload_successful", "0 while a bad config is set aside for the old one.")
AGE = Metric("hostcheck_source_age_seconds", "Time since a source of facts was read.")
MAX_AGE = Metric("hostcheck_source_max_age_seconds", "The longest time between readings of a source.")


class HttpResponse(NamedTuple):
    status: HTTPStatus
    body: bytes
    kind: str = "text/plain; charset=utf-8"


class CycleResult:
    def __init__(self, report: Report, read_at: Mapping[str, float], unix_time: float, seconds: float) -> None:
        self.report, self.read_at, self.unix_time = report, read_at, unix_time
        self.metrics = expose([*report_series(report), DURATION(round(seconds, 4))])

    @cached_property
    def json(self) -> bytes:
        from hostcheck.outputs.report import json  # Most agents are only scraped, so this saves memory.

        return json.render(self.report).encode()


class LatestResult:
    def __init__(self, max_ages: Mapping[str, float], clock: Callable[[], float]) -> None:
        self.stale_at = math.inf
        self.is_paused = False
        self.is_config_good = True
        self.result: CycleResult | None = None
        self._limits = expose(MAX_AGE(age, source=name) for name, age in max_ages.items())
        self._clock = clock
        self._runs = self._errors = 0
        self._last_run: float | None = None
        self._why_no_result = "the first check has not ended"

    def publish(self, result: CycleResult) -> None:
        self.result, self._last_run, self.is_paused = result, result.unix_time, False
        self._runs += 1

    def pause(self) -> None:
        self.is_paused, self.result, self._why_no_result = True, None, "paused"

    def fail(self) -> None:
        self.is_paused, self.result, self._why_no_result = False, None, "the last check failed"
        self._errors += 1

    def metrics(self) -> HttpResponse:
        result = self.result
        body = expose(self._own_series(result)) + self._limits + (result.metrics if result else b"")
        return HttpResponse(HTTPStatus.OK, body, "text/plain; version=0.0.4; charset=utf-8")

    def health(self) -> HttpResponse:
        """Return the health of hostcheck itself, not of the host. A finding is no reason to restart hostcheck."""
        if trouble := self._trouble(self.result):
            return HttpResponse(HTTPStatus.SERVICE_UNAVAILABLE, f"{trouble}\n".encode())
        return HttpResponse(HTTPStatus.OK, b"paused\n" if self.is_paused else b"ok\n")

    def report(self) -> HttpResponse:
        if (result := self.result) is None:
            return HttpResponse(HTTPStatus.SERVICE_UNAVAILABLE, f"{self._why_no_result}\n".encode())
        return HttpResponse(HTTPStatus.OK, result.json, "application/json")

    def lapse(self) -> tuple[str, str] | None:
        """Return why the last report no longer holds, as one word and as a message. Return None if it still holds."""
        if self._clock() > self.stale_at:
            return "Stale", "a check is overdue"
        if self.is_paused:
            return "Paused", "hostcheck is paused"
        return ("CheckFailed", self._why_no_result) if self._errors and not self.result else None

    def _trouble(self, result: CycleResult | None) -> str | None:
        if self._clock() > self.stale_at:
            return "stale: a check is overdue"
        return None if result or self.is_paused else self._why_no_result

    def _own_series(self, result: CycleResult | None) -> Iterator[Series]:
        yield RUNS(self._runs)
        yield FAILED_RUNS(self._errors)
        yield LAST_RUN(self._last_run and round(self._last_run, 3))
        yield PAUSED(self.is_paused)
        yield STALE(bool(self._trouble(result)))
        yield CONFIG_IS_GOOD(self.is_config_good)
        now = self._clock()
        yield from (AGE(round(now - then, 3), source=name) for name, then in (result.read_at if result else {}).items())
