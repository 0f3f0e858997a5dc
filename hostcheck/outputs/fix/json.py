"""The plan as JSON, beside the findings that it ends. docs/fixing.md lists the fields."""

from collections.abc import Sequence

from hostcheck.fixing.plan import Planned
from hostcheck.fixing.planned_host import PlannedHost
from hostcheck.outputs.report.json import dump, outcome_fields


def render(host: PlannedHost, plan: Sequence[Planned]) -> str:
    """Return the host's findings and the plan's steps as one JSON document."""
    fields = {
        "coverage": host.outcome.coverage,
        "not_seen": [spot._asdict() for spot in host.outcome.blind_spots],
        "config_notes": host.config_notes,
        "caveats": host.caveats,
        "steps": list(map(_step_fields, plan)),
    }
    return dump(outcome_fields(host.name, host.outcome) | fields)


def _step_fields(planned: Planned) -> dict[str, object]:
    step = planned.step
    fields: dict[str, object] = {"kind": step.kind, "rule": planned.rule, "subjects": planned.subjects}
    fields["text"] = _text(planned)
    if not planned.is_applied:
        return fields | {"parts": [part._asdict() for part in planned.parts], "commands": planned.commands}
    if step.kind == "change":
        fields["argv"] = step.argv
    else:
        fields |= {"path": step.path, "writes": step.writes, "content": step.content}
        fields |= {"name": step.name} if step.writes == "line" else {}
    return fields | {"drops_link": step.drops_link, "lost_at_boot": step.at_boot is not None}


def _text(planned: Planned) -> str:
    step = planned.step
    if not planned.is_applied:
        summary = f"{planned.label}: {planned.what}" if planned.label else planned.what
        where = "".join(f" It is {part}." for part in planned.parts)
        return "\n".join([f"{summary}.{where} {step.text}", *planned.commands])
    if step.kind == "change":
        return f"Run {step.command}" + (". The link drops for a moment." if step.drops_link else "")
    if step.writes == "line":
        return f"Set {step.content} in {step.path}" if step.content else f"Remove {step.name} from {step.path}"
    return f"Write {step.path}" if step.writes == "file" else f"Write {step.content} to {step.path}"
