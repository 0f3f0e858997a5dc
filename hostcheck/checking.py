"""Applies the rules to a host's facts and makes a report."""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from hostcheck.collectors.fact import Unknown
from hostcheck.collectors.host import Host
from hostcheck.rules.catalogue import Command, Rule, rules_of
from hostcheck.rules.config_check import idle_entries
from hostcheck.rules.coverage import blind_spots
from hostcheck.rules.engine import Outcome, evaluate
from hostcheck.rules.finding import BlindSpot, Finding
from hostcheck.rules.history import History
from hostcheck.rules.inputs import Views
from hostcheck.rules.moved_nics import with_commands_for_pods
from hostcheck.rules.policy import Policy
from hostcheck.rules.viewpoint import Viewpoint
from hostcheck.rules.views.fabric.baseline import sample_of
from hostcheck.rules.views.progress.local import with_still_jobs
from hostcheck.state.check import check_of
from hostcheck.state.episodes import Episode
from hostcheck.state.faults import Change
from hostcheck.state.memory import MANUAL, State, remember_devices
from hostcheck.state.strikes import offenders
from hostcheck.state.verdict import Verdict, decide

_HOST_VIEW = Viewpoint()


class Report(NamedTuple):
    hostname: str
    outcome: Outcome
    views: Views
    runs: int = 1  # on its track, with this one
    config_notes: tuple[str, ...] = ()  # the entries that do nothing here
    serials: Mapping[str, str] = {}  # of the server, and of its faulty NICs by PCI address
    # A check that has a state also gives these.
    verdict: Verdict = Verdict("unknown")
    changes: tuple[Change, ...] = ()  # since the last check of its track
    recent_episodes: tuple[Episode, ...] = ()  # that have ended
    episode_totals: Mapping[str, int] = {}  # by rule

    @property
    def host(self) -> Host:
        return self.views[Host]

    @property
    def failures(self) -> dict[str, Unknown]:
        """The internal errors so far, by the part that each one skipped. A rule's error is in the rule's own result."""
        return {**self.host.failures, **self.views.failures}


def judge(
    host: Host,
    policy: Policy,
    history: History,
    *,
    command: Command = "run",
    rules: Sequence[Rule] | None = None,
    viewpoint: Viewpoint = _HOST_VIEW,
    held: Iterable[Finding] = (),
    suspected: Mapping[str, float] | None = None,
    extra: Iterable[object] = (),
    last: Report | None = None,
) -> Report:
    """Apply the rules to a host and return the report.

    `extra` holds further inputs, which the command's rules ask for by type. Views that have not changed since the
    `last` report are not computed again.
    """
    views, hostname, now = (
        Views(host, policy, history, viewpoint._replace(command=command), *extra, earlier=last and last.views),
        host.system.hostname.assuming("unknown"),
        host.clock.now,
    )
    today = datetime.datetime.fromtimestamp(now, datetime.timezone.utc).date() if now else None
    chosen = rules_of(command) if rules is None else rules
    outcome = evaluate(chosen, command, views, hostname=hostname, today=today, held=held, suspected=suspected)
    outcome = outcome._replace(findings=tuple(with_commands_for_pods(each, host.pods) for each in outcome.findings))
    spots = views.attempt("the coverage", lambda: views.once(blind_spots, partial(blind_spots, command=command))) or ()
    if host.failures or views.failures:
        spots += (
            BlindSpot("the parts that an internal error skipped", "report it, with the output of HOSTCHECK_DEBUG=1"),
        )
    notes = views.attempt("the check of the config", lambda: tuple(idle_entries(views, outcome, hostname, today)))
    return Report(hostname, outcome._replace(blind_spots=spots), views, config_notes=notes or ())


def judge_with_state(
    host: Host,
    policy: Policy,
    state: State,
    track: str,
    *,
    rules: Sequence[Rule] | None = None,
    earlier: Host | None = None,
    is_sampled: bool = False,
    last: Report | None = None,
) -> tuple[Report, State]:
    """Return a host's report, and the state for the next run.

    `earlier` is a reading to measure from in place of the state's sample. `is_sampled` says that this run took that
    reading itself.
    """
    history = state.history(host.clock, track)
    if earlier:
        views, baseline = Views(earlier, policy, history, _HOST_VIEW), sample_of(earlier)
        seen = remember_devices(history.devices, views)
        history = history._replace(
            baseline=baseline and with_still_jobs(baseline, views),
            why_no_baseline="the earlier reading has no uptime",
            devices=seen,
            is_first_run=history.is_first_run and is_sampled,
        )
    held, suspected = state.still_held(host.clock), state.suspected_for(host.clock, track)
    judged = partial(judge, host, policy, rules=rules, held=held, suspected=suspected)
    report, after = recorded(judged(history, last=last), state, track)
    if (now_offending := offenders(after.strikes)) != history.offenders:  # This check has found a third episode.
        report, after = recorded(judged(history._replace(offenders=now_offending), last=report), state, track)
    return report, after


def recorded(report: Report, state: State, track: str) -> tuple[Report, State]:
    """Add a check to the state. Return its report with the verdict and the changes, and the new state."""
    check = check_of(report.views, report.outcome)
    after = state.after(report.views, check, track)
    outcome = after.faults.at_peak(report.outcome)
    verdict, outage = decide(after.faults, state.outage, check._replace(outcome=outcome))
    report = report._replace(
        outcome=outcome,
        runs=after.runs[track],
        verdict=verdict,
        changes=tuple(state.faults.changes_until(after.faults, outcome, track)),
        recent_episodes=tuple(after.faults.recent.values()),
        episode_totals=after.faults.totals,
    )
    return report, after if track == MANUAL else after._replace(outage=outage)
