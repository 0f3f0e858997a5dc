"""Remembers the plans that were printed since the host booted.

Once a plan has been applied its findings are gone, and `--persist` would have nothing left to make last.
"""

import json
import os
from collections.abc import Sequence

from hostcheck.collectors.fact import BAD_JSON
from hostcheck.files import write_atomically
from hostcheck.fixing.plan import Planned, in_order
from hostcheck.rules.engine import Outcome
from hostcheck.rules.steps import Stage, Step
from hostcheck.state.passing import has_passed

_FILE = "printed-plans.json"


def remember(folder: str, boot_id: str, plan: Sequence[Planned]) -> None:
    """Store a plan, which replaces the steps that earlier plans had for the same findings. Raises OSError."""
    if steps := [each for each in plan if each.step.at_boot]:
        earlier = recall(folder, boot_id)
        steps = _as_newest(earlier, steps)
        renewed = set(map(_finding_of, steps))
        earlier = [each for each in earlier if _finding_of(each) not in renewed]
        stored = [each._asdict() | {"step": each.step._asdict()} for each in earlier + steps]
        write_atomically(os.path.join(folder, _FILE), json.dumps({"boot_id": boot_id, "steps": stored}).encode())


def recall(folder: str, boot_id: str) -> list[Planned]:
    """Return the steps that were printed in this boot, oldest first."""
    try:
        with open(os.path.join(folder, _FILE), "rb") as stream:
            stored = json.load(stream)
        return [
            Planned(
                Step(**each["step"] | {"argv": tuple(each["step"]["argv"]), "stage": Stage(each["step"]["stage"])}),
                each["rule"],
                tuple(each["subjects"]),
                each["label"],
                each["what"],
                plan_number=int(each.get("plan_number", 0)),
            )
            for each in (stored["steps"] if stored["boot_id"] == boot_id else ())
        ]
    except (OSError, *BAD_JSON):
        return []


def with_applied(printed: Sequence[Planned], plan: Sequence[Planned], outcome: Outcome) -> list[Planned]:
    """Return the earlier steps that have worked, and then the plan. Where two set one thing, the later one wins."""
    return seen_to_work(printed, outcome) + _as_newest(printed, plan)


def _as_newest(printed: Sequence[Planned], plan: Sequence[Planned]) -> list[Planned]:
    number = 1 + max((planned.plan_number for planned in printed), default=-1)
    return in_order(planned._replace(plan_number=number) for planned in [*begun(printed, plan), *plan])


def seen_to_work(printed: Sequence[Planned], outcome: Outcome) -> list[Planned]:
    """Return the steps whose finding has been looked for again, and is gone."""
    return [step for step in printed if has_passed(step.rule, step.subjects, outcome)]


def begun(printed: Sequence[Planned], plan: Sequence[Planned]) -> list[Planned]:
    """Return the steps of plans that were only partly applied.

    A plan counts as partly applied if its finding now asks for only some of the steps that were printed.
    """
    asked = [each for each in plan if each.step.at_boot]
    known = {each.step for each in printed}
    same = set(map(_finding_of, asked)) - {_finding_of(each) for each in asked if each.step not in known}
    return [each for each in printed if _finding_of(each) in same]


def _finding_of(planned: Planned) -> tuple[str, tuple[str, ...]]:
    return planned.rule, planned.subjects
