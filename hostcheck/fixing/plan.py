"""Puts the steps of all findings into one order."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hostcheck.rules.finding import Finding
from hostcheck.rules.steps import Step, by_hand
from hostcheck.rules.views.fleet.parts import Part

_KINDS_IN_ORDER = {"hands": 1, "reboot": 2}  # so that one reboot serves them all


class Planned(NamedTuple):
    """A step, with the finding that asks for it."""

    step: Step
    rule: str
    subjects: tuple[str, ...]
    label: str = ""
    what: str = ""
    parts: tuple[Part, ...] = ()
    commands: tuple[str, ...] = ()  # the commands that a manual step's advice refers to
    plan_number: int = 0  # where several plans are joined, a later one has a higher number

    @property
    def is_applied(self) -> bool:
        return self.step.is_applied


def plan_for(findings: Iterable[Finding], parts: Sequence[Part] = ()) -> list[Planned]:
    """Return the steps of all alarms, in order. Notes get no step."""
    return in_order(each for finding in findings if finding.is_alarm for each in _steps_of(finding, parts))


def in_order(steps: Iterable[Planned]) -> list[Planned]:
    """Sort steps by plan, stage, rule and device. A step that several findings of a plan ask for is kept once."""
    unique: dict[object, Planned] = {}
    for each in steps:
        key = (each.plan_number, each.step) if each.is_applied else each
        first = unique.setdefault(key, each)
        label = first.label if first.label == each.label or first.step.device else ""  # a setting of the whole host
        unique[key] = first._replace(subjects=tuple(dict.fromkeys(first.subjects + each.subjects)), label=label)
    places: dict[object, int] = {}

    def rank(each: Planned) -> tuple[int, ...]:
        step = each.step
        groups = ((step.stage, each.rule), (step.stage, each.rule, step.device))
        first_seen = [places.setdefault(key, len(places)) for key in groups]
        return each.plan_number, step.stage, _KINDS_IN_ORDER.get(step.kind, 0), *first_seen

    return sorted(unique.values(), key=rank)


def _steps_of(finding: Finding, parts: Sequence[Part]) -> Iterator[Planned]:
    for step in finding.steps or [by_hand()]:
        planned = Planned(step, finding.rule, finding.subjects, finding.label, finding.what)
        if not step.is_applied:
            # Steps that share the finding's advice become equal here, so the plan lists them once.
            planned = planned._replace(
                step=Step(step.kind, step.stage, text=step.text or finding.advice),
                parts=tuple(_parts_to_find(finding, step, parts)),
                commands=() if step.text else _manual_commands(finding),
            )
        yield planned


def _manual_commands(finding: Finding) -> tuple[str, ...]:
    """Return the finding's commands that the script does not run."""
    applied = {step.command for step in finding.steps if step.is_applied}
    manual = [step.command for step in finding.steps if not step.is_applied]
    commands = dict.fromkeys([*finding.commands, *manual])
    return tuple(command for command in commands if command and command not in applied)


def _parts_to_find(finding: Finding, step: Step, parts: Sequence[Part]) -> list[Part]:
    """Return the GPUs and NICs that a person must find to do a manual step."""
    names = finding.named("device") if step.locates_affected else finding.at_fault("device")
    # After a NIC is lost, another can take its name. So a part goes by its address where it has one.
    return [part for part in parts if (part.bdf or part.name) in names]
