"""Puts the steps of all findings into one order."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hostcheck.rules.finding import Finding
from hostcheck.rules.steps import Step, by_hand, by_reboot
from hostcheck.rules.views.fleet.parts import Part, parts_at_fault

# In a sentence that begins with "If", it is for someone to decide.
_NEEDS_REBOOT = re.compile(r"(^|\. )(?!If )((?!\. ).)*\b(reboot|power-cycle)\b", re.IGNORECASE)
_KINDS_IN_ORDER = {"hands": 1, "reboot": 2}  # so that one reboot serves them all


class Planned(NamedTuple):
    """A step, with the finding that asks for it."""

    step: Step
    rule: str
    subjects: tuple[str, ...]
    label: str = ""
    what: str = ""
    parts: tuple[Part, ...] = ()
    commands: tuple[str, ...] = ()  # for hands: those that the advice leads up to

    @property
    def is_applied(self) -> bool:
        return self.step.is_applied


def plan_for(findings: Iterable[Finding], parts: Sequence[Part] = ()) -> list[Planned]:
    """Notes ask for nothing."""
    return in_order(each for finding in findings if finding.is_alarm for each in _steps_of(finding, parts))


def in_order(steps: Iterable[Planned]) -> list[Planned]:
    """By stage, then rule, then device. What several findings ask for is done once."""
    unique: dict[object, Planned] = {}
    for each in steps:
        key = each.step if each.is_applied else each
        first = unique.setdefault(key, each)
        label = first.label if first.label == each.label or first.step.device else ""  # a setting of the whole host
        unique[key] = first._replace(subjects=tuple(dict.fromkeys(first.subjects + each.subjects)), label=label)
    places: dict[object, int] = {}

    def rank(each: Planned) -> tuple[int, ...]:
        step = each.step
        groups = ((step.stage, each.rule), (step.stage, each.rule, step.device))
        return step.stage, _KINDS_IN_ORDER.get(step.kind, 0), *(places.setdefault(key, len(places)) for key in groups)

    return sorted(unique.values(), key=rank)


def _steps_of(finding: Finding, parts: Sequence[Part]) -> Iterator[Planned]:
    steps = finding.steps or [by_reboot() if _NEEDS_REBOOT.search(finding.advice) else by_hand()]
    applied = {step.command for step in steps}
    for step in steps:
        planned = Planned(step, finding.rule, finding.subjects, finding.label, finding.what)
        if not planned.is_applied:
            planned = planned._replace(
                step=step._replace(text=step.text or finding.advice),
                parts=tuple(_parts_to_find(finding, parts)),
                commands=() if step.text else tuple(each for each in finding.commands if each not in applied),
            )
        yield planned


def _parts_to_find(finding: Finding, parts: Sequence[Part]) -> list[Part]:
    """A fault of a switch port or riser is found by the cards behind it."""
    at_fault = [part for part in parts_at_fault(finding, parts) if part.kind]
    is_between = not at_fault and finding.scope == "node" and finding.label.startswith("switch ")
    return [part for part in parts if part.bdf in finding.subjects] if is_between else at_fault
