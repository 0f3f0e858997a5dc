"""Runs the rules on a built server."""

import copy

from hostcheck.checking import judge, judge_with_state
from hostcheck.collectors.fact import Cause
from hostcheck.collectors.host import collect
from hostcheck.config import parse_config
from hostcheck.rules.catalogue import all_rules
from hostcheck.rules.history import History
from hostcheck.rules.viewpoint import Viewpoint
from hostcheck.state.acknowledging import Choice, acknowledge
from hostcheck.state.check import check_of
from hostcheck.state.memory import MANUAL, State


class Result:
    def __init__(self, report, state=None):
        self.report, self.state, self.findings = report, state, report.outcome.findings
        self.results = {check.rule: check.result for check in report.outcome.checks}
        assert not report.failures
        assert not [gap for check in report.outcome.checks for gap in check.unchecked if gap.why == Cause.BUG.value]

    @property
    def alarms(self):
        """The rules that raise an alarm."""
        return {finding.rule for finding in self.findings if finding.is_alarm}

    @property
    def notes(self):
        return {finding.rule for finding in self.findings if not finding.is_alarm}

    def subjects(self, rule):
        return {name for finding in self.findings if finding.rule == rule for name in finding.subjects}

    def finding(self, rule):
        """The first of this rule."""
        return next(finding for finding in self.findings if finding.rule == rule)

    def why_unchecked(self, rule):
        return {gap.why for check in self.report.outcome.checks if check.rule == rule for gap in check.unchecked}


def check(server, *, since=None, config="", env=None, state=None, track=MANUAL):
    """As `hostcheck run`."""
    host, earlier = collect(server.capture(), variables=env or {}), since and collect(since.capture())
    return Result(*judge_with_state(host, _policy(config), state or State(), track, earlier=earlier))


def check_job_view(server, *, pid=None, env=None):
    """As `hostcheck nccl`."""
    host = collect(server.capture(), pid=pid, variables=env or {}, is_job=True)
    return Result(judge(host, _policy(""), History(), command="nccl", viewpoint=Viewpoint(True, pid)))


def acknowledged(state, report, *rules, devices=()):
    """The state after `hostcheck ack` on the host of this report."""
    return acknowledge(
        state, Choice(rules or all_rules(), devices), report.views, check_of(report.views, report.outcome)
    )


def later(server, seconds=60):
    """The same server a little later, to be changed."""
    after = copy.deepcopy(server)
    after.uptime += seconds
    return after


def _policy(config):
    return parse_config([("test.toml", config)]).policy
