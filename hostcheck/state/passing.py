"""Decides whether a fault is gone. The fault record, `fix --persist` and `compare --before` all ask here."""

from collections.abc import Collection

from hostcheck.rules.catalogue import all_rules
from hostcheck.rules.engine import Outcome

_HIDE_A_DEVICE = ("rdma-port-down", "device-missing")  # Most rules skip a device that has one of these alarms.
_NOTES_TELL_THE_PAST = ("gpu-errors", "pcie-errors", "rdma-link-errors", "rdma-link-flapping")


def was_judged(rule: str, subjects: Collection[str], outcome: Outcome) -> bool:
    """Return whether the rule ran and could see these subjects. No subjects stand for the whole host."""
    check = next((check for check in outcome.checks if check.rule == rule), None)
    if check is None or check.explained_by or any(_overlap(subjects, gap.subjects) for gap in check.blind):
        return False
    if not subjects:
        return True
    hidden = (gap for other in outcome.checks if other.rule == "device-missing" for gap in other.blind)
    if any(not set(gap.subjects).isdisjoint(subjects) for gap in hidden):
        return False  # The device may be gone, or in a container, and so the rule did not get it.
    causes = {*_HIDE_A_DEVICE, *(all_rules()[rule].explained_by if rule in all_rules() else ())} - {rule}
    for finding in outcome.with_silenced:
        if finding.rule in causes and finding.is_alarm and not set(finding.at_fault("device")).isdisjoint(subjects):
            return False
    return True


def has_passed(rule: str, subjects: Collection[str], outcome: Outcome, *, is_strict: bool = False) -> bool:
    """Return whether the rule judged these subjects and raised no alarm on them, not even a silenced one.

    With `is_strict`, a note about their present state is no pass either. A silence is the site's decision, and counts.
    """
    findings = [
        finding for finding in (outcome.findings if is_strict else outcome.with_silenced) if finding.rule == rule
    ]
    if not is_strict or rule in _NOTES_TELL_THE_PAST:
        findings = [finding for finding in findings if finding.is_alarm]
    return was_judged(rule, subjects, outcome) and not any(_overlap(subjects, each.subjects) for each in findings)


def _overlap(subjects: Collection[str], others: Collection[str]) -> bool:
    return not subjects or not others or not set(subjects).isdisjoint(others)
