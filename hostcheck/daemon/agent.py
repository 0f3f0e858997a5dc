"""Runs one cycle of `serve`: read the host, judge it, store the state, log the changes and publish the result."""

import threading
import time
from collections.abc import Callable

from hostcheck import maintenance
from hostcheck.checking import Report, judge_with_state
from hostcheck.collectors.nic.lldp_listener import Listener
from hostcheck.collectors.sources.base import Source
from hostcheck.config import Config
from hostcheck.daemon.fact_cache import FactCache
from hostcheck.daemon.latest_result import CycleResult, LatestResult
from hostcheck.daemon.shared_state import SharedState
from hostcheck.outputs.report.changes import journal_lines
from hostcheck.outputs.terminal import complain
from hostcheck.rules.finding import Unchecked
from hostcheck.rules.views.job.jobs import Jobs
from hostcheck.state.faults import Change
from hostcheck.state.memory import SERVE

_BUSY_GPUS_MAX_AGE = 90  # seconds. A low clock leaves no trace, so it is seen only while it lasts.
_ASK_NVIDIA_SMI = ("gpu-errors", "gpu-driver-unresponsive", "gpu-fabric-not-ready", "gpu-link-degraded")


class Agent:
    def __init__(
        self,
        source: Source,
        config: Config,
        state: SharedState,
        interval: float,
        is_told_of_xids: bool = False,
        clock: Callable[[], float] = time.monotonic,
        host_root: str | None = None,
    ) -> None:
        self.source, self.config, self.state = source, config, state
        self.facts = FactCache(interval, is_told_of_xids)
        self.latest = LatestResult(self.facts.max_ages, clock)
        self.has_cycled = threading.Event()
        self.listeners: list[Callable[[Report], None]] = []  # each is given every report, and must not wait
        self.switches: Listener | None = None
        self._host_root = host_root
        self._interval = interval
        self._clock = clock
        self._has_logged = False
        self._alarms: set[object] = set()
        self._suspected: set[str] = set()
        self._gpu_gaps: set[Unchecked] = set()
        self._reads_all_next = False
        self._error = ""

    def cycle(self) -> None:
        began = self._clock()
        # A sick host may use up a deadline in its tools, in its reads, and in confirming an alarm.
        self.latest.stale_at = began + 2 * self._interval + 3 * self.config.deadline
        try:
            if self.switches and self.switches.has_news():
                self.facts.outdate("neighbours")
            if maintenance.is_paused(self._host_root):
                self._rest(began)
            else:
                self._check(began)
            self._error = ""
        except Exception as error:  # The next cycle may do better, and until then nothing is claimed.
            self.facts.forget()
            self.latest.fail()
            if repr(error) != self._error:
                self._error = repr(error)
                complain(f"the check failed, which is a bug in hostcheck: {error!r}")
        self.has_cycled.set()

    def _rest(self, now: float) -> None:
        if not self.latest.is_paused:
            complain(f"paused by {maintenance.PAUSE_FILE}")
        self.latest.pause()
        self.facts.forget()
        self.state.keep(self.state.current().paused(), now)

    def _check(self, now: float) -> None:
        if self.latest.is_paused:
            complain("no longer paused")
        report = self._judge(now)
        if not self._has_logged:  # The agent before this one may have ended before its events were sent.
            endings = [change for change in report.changes if change.kind in ("cleared", "silenced")]
            standing = [Change("appeared", finding) for finding in report.outcome.findings]
            report, self._has_logged = report._replace(changes=(*standing, *endings)), True
        if self.switches:
            self.switches.follow(report.host.qos)
        for listen in self.listeners:
            listen(report)
        self.latest.publish(CycleResult(report, self.facts.read_at, time.time(), self._clock() - now))
        for line in journal_lines(report.changes):
            complain(line)

    def _judge(self, now: float) -> Report:
        source, policy = self.source, self.config.policy
        last = self.latest.result.report if self.latest.result else None
        source.renew()
        if self._reads_all_next:
            self.facts.forget()
        report, after = judge_with_state(self.facts.read(source, now), policy, self.state.current(), SERVE, last=last)
        # Old facts beside new ones can look like a fault, as when a change of PFC has toggled a link.
        if not self.facts.is_all_fresh and not _alarms_of(report) <= self._alarms:
            fresh = self.facts.read_all(source, now)
            report, after = judge_with_state(fresh, policy, self.state.current(), SERVE, last=report)
        source.renew()  # What it remembers includes other processes' environments.
        self._alarms = _alarms_of(report)
        self.state.keep(after, now, report.host.clock.now)
        # An alarm that needs two checks needs two readings, and a tool that failed may work next time.
        has_tool_failed = report.host.nvidia.failure.or_none() or report.host.amd.failure
        self._reads_all_next = bool(has_tool_failed) or not set(report.outcome.suspected) <= self._suspected
        self._suspected = set(report.outcome.suspected)
        # An answer that was killed or that lacks something new, as during a GPU's reset, is not kept for its usual age.
        gaps = {gap for check in report.outcome.checks if check.rule in _ASK_NVIDIA_SMI for gap in check.blind}
        if gaps and (not report.host.nvidia.health.known or not gaps <= self._gpu_gaps):
            self.facts.outdate("nvidia")
        self._gpu_gaps = gaps
        has_jobs = report.views.attempt("the jobs", lambda: report.views[Jobs].all)
        if has_jobs and now + self._interval - self.facts.read_at["nvidia"] >= _BUSY_GPUS_MAX_AGE:
            self.facts.outdate("nvidia")
        return report


def _alarms_of(report: Report) -> set[object]:
    return {(each.rule, each.subjects, each.severity) for each in report.outcome.findings if each.is_alarm}
