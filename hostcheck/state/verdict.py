"""Decides whether the node may take jobs."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from hostcheck.rules.engine import Outcome
from hostcheck.rules.finding import Finding
from hostcheck.rules.policy import Policy
from hostcheck.state.faults import SILENCED, Record, is_gone
from hostcheck.state.moment import Moment


class Verdict(NamedTuple):
    """A fault drains the node, and only a good verdict returns it to service."""

    state: Literal["good", "fault", "unknown"]
    why: str = ""  # The first of `faults` completes this text.
    faults: tuple[Finding, ...] = ()
    checked: tuple[str, ...] = ()  # the rules that were checked in full


def decide(record: Record, outcome: Outcome, policy: Policy, now: Moment) -> Verdict:
    """Return the verdict of a check. `record` already has that check in it."""

    def draining(findings: Iterable[Finding]) -> tuple[Finding, ...]:
        return tuple(filter(policy.drains_for, findings))

    in_full = [check for check in outcome.checks if not check.blind and not check.explained_by]
    checked = tuple(check.rule for check in in_full)
    if faults := draining(outcome.findings):
        return Verdict("fault", "", faults, checked)
    standing = [fault for fault in record.open.values() if policy.drains_for(fault.finding)]
    standing = [fault for fault in standing if SILENCED not in fault.logged.values()]
    if faults := draining(fault.finding for fault in standing if not is_gone(fault, outcome, now)):
        return Verdict("unknown", "not checked since it failed: ", faults, checked)
    if faults := draining(outcome.unconfirmed):
        return Verdict("unknown", "seen once: ", faults, checked)
    skipped = sum(bool(check.blind) for check in outcome.checks)
    if skipped and all(check.result == "not-applicable" for check in in_full):
        return Verdict("unknown", "no rule could be checked", (), checked)
    why = "no critical fault of the node" + (f"; rules not checked: {skipped}" if skipped else "")
    return Verdict("good", why, (), checked)
