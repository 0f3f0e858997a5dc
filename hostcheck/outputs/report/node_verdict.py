"""Whether the node may take jobs, in three lines that a shell can read. The schedulers' hooks in deploy/ do.

good|fault|unknown UNIX_TIME BOOT_ID
why, in ASCII
the rules that were checked in full
"""

from collections.abc import Iterable
from typing import NamedTuple

from hostcheck.collectors.machine.system import Clock
from hostcheck.outputs.report.folding import fold_findings
from hostcheck.outputs.terminal import printable
from hostcheck.rules.engine import Outcome
from hostcheck.rules.finding import Finding
from hostcheck.rules.policy import Policy


class Verdict(NamedTuple):
    state: str  # good, fault or unknown
    why: str
    rule: str | None  # that of the fault, if one is or was seen
    checked: tuple[str, ...]  # the rules that were checked in full


def decide(outcome: Outcome, standing: Iterable[Finding], policy: Policy) -> Verdict:
    """`standing` has the earlier findings too that this run could not judge."""
    skipped = sum(bool(check.blind) for check in outcome.checks)
    checked = [check for check in outcome.checks if not check.blind and not check.explained_by]
    if faults := _faults(outcome.findings, policy):
        state, why = "fault", f"{faults[0].rule}: {faults[0].summary}"
    elif faults := _faults(standing, policy):
        state, why = "unknown", f"not checked since it failed: {faults[0].rule}: {faults[0].summary}"
    elif faults := _faults(outcome.unconfirmed, policy):
        state, why = "unknown", f"seen once: {faults[0].rule}: {faults[0].summary}"
    elif skipped and all(check.result == "not-applicable" for check in checked):
        state, why = "unknown", "no rule could be checked"
    else:
        state, why = "good", "no critical fault of the node" + (f"; rules not checked: {skipped}" if skipped else "")
    return Verdict(state, why, faults[0].rule if faults else None, tuple(check.rule for check in checked))


def render(outcome: Outcome, standing: Iterable[Finding], clock: Clock, policy: Policy) -> str:
    state, why, _, checked = decide(outcome, standing, policy)
    lines = (f"{state} {clock.now or 0:.0f} {clock.boot_id.assuming('unknown')}", why, " ".join(checked))
    return "".join(f"{printable(line)}\n" for line in lines).encode("ascii", "replace").decode()


def _faults(findings: Iterable[Finding], policy: Policy) -> list[Finding]:
    return fold_findings(filter(policy.drains_for, findings))
