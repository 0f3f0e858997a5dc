"""Writes a finding as JSON and reads it back. Reports, the state and `compare` all use this one form."""

from collections.abc import Mapping
from typing import Any, get_args, get_type_hints

from hostcheck.rules.finding import SEVERITIES, UNKNOWN_KIND, Finding, Ref, Scope, SubjectType, refs_named
from hostcheck.rules.steps import Stage, Step

SCHEMA = 2  # the format of every report that holds findings
_LATEST_TIME = 1e11  # Unix time; a later one cannot be printed as a date


def encode_finding(finding: Finding) -> dict[str, Any]:
    """Return the JSON fields of a finding. `id`, `subjects`, `summary` and `fix` are derived, for other programs."""
    fields = {
        "id": finding.id,
        "rule": finding.rule,
        "severity": finding.severity,
        "scope": finding.scope,
        "subjects": list(finding.subjects),
        "summary": finding.summary,
        "evidence": list(finding.evidence),
        "fix": finding.fix,
        "commands": list(finding.commands),
        "kind": finding.kind,
        "typed_subjects": [ref._asdict() for ref in finding.refs],
        "label": finding.label,
        "what": finding.what,
        "advice": finding.advice,
        "steps": [_encode_step(step) for step in finding.steps],
    }
    optional = {
        "peak": finding.peak,
        "first_seen": finding.first_seen and round(finding.first_seen),
        "last_seen": finding.last_seen and round(finding.last_seen),
        "confirm_after": finding.confirm_after,
        "merged_labels": list(finding.merged_labels) or None,
        "merged_ids": list(finding.merged_ids) or None,
    }
    return fields | {name: value for name, value in optional.items() if value is not None}


def decode_finding(fields: Mapping[str, Any]) -> Finding:
    """Read what `encode_finding` wrote. Damaged fields raise one of the errors in `BAD_JSON`."""
    return Finding(
        severity=_one_of(fields["severity"], SEVERITIES),
        label=_text(fields["label"]),
        what=_text(fields["what"]),
        refs=tuple(map(_decode_ref, fields["typed_subjects"])),
        evidence=_texts(fields["evidence"]),
        advice=_text(fields["advice"]),
        commands=_texts(fields["commands"]),
        scope=_one_of(fields["scope"], (None, *get_args(Scope))),
        rule=_text(fields["rule"]),
        kind=_text(fields["kind"]),
        peak=_number(fields.get("peak")),
        first_seen=_time(fields.get("first_seen")),
        last_seen=_time(fields.get("last_seen")),
        confirm_after=_number(fields.get("confirm_after")),
        merged_labels=_texts(fields.get("merged_labels", [])),
        merged_ids=_texts(fields.get("merged_ids", [])),
        steps=tuple(map(_decode_step, fields["steps"])),
    )


def upgrade_finding(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Add to a finding of format 1 what `decode_finding` needs. It must have its `label`, `what` and `advice`.

    Format 1 had no kinds and no types, and its steps are dropped.
    """
    if "typed_subjects" in fields:
        return dict(fields)
    refs = [ref._asdict() for ref in refs_named(_texts(fields["subjects"]))]
    return {"evidence": [], "commands": [], **fields, "kind": UNKNOWN_KIND, "typed_subjects": refs, "steps": []}


def _decode_ref(fields: Mapping[str, Any]) -> Ref:
    return Ref(_one_of(fields["type"], get_args(SubjectType)), _text(fields["name"]), bool(fields["affected"]))


def _encode_step(step: Step) -> dict[str, Any]:
    """Leave out the fields that have their default value."""
    fields: dict[str, Any] = {"kind": step.kind, "stage": step.stage.name.lower()}
    for name, default in Step._field_defaults.items():
        if (value := getattr(step, name)) != default:
            fields[name] = list(value) if isinstance(value, tuple) else value
    return fields


def _decode_step(fields: Mapping[str, Any]) -> Step:
    values: dict[str, Any] = {"stage": Stage[fields["stage"].upper()]}
    for name, annotation in _STEP_TYPES.items():
        if name == "stage" or name not in fields:
            continue
        if annotation == tuple[str, ...]:
            values[name] = _texts(fields[name])
        elif annotation is str:
            values[name] = _text(fields[name])
        else:
            values[name] = _one_of(fields[name], _choices(annotation))
    return Step(**values)


_STEP_TYPES = get_type_hints(Step)


def _choices(annotation: Any) -> tuple[Any, ...]:
    """Return the values of a bool, of a Literal, or of a Literal that may be None."""
    if annotation is bool:
        return False, True
    first, *others = get_args(annotation)
    return (*get_args(first), None) if type(None) in others else (first, *others)


def _one_of(value: Any, choices: tuple[Any, ...]) -> Any:
    if value not in choices:
        raise ValueError(f"{value!r} is not one of {', '.join(map(str, choices))}")
    return value


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{value!r} is not a string")
    return value


def _texts(values: object) -> tuple[str, ...]:
    if not isinstance(values, list):
        raise TypeError(f"{values!r} is not a list")
    return tuple(map(_text, values))


def _number(value: Any) -> float | None:
    return None if value is None else float(value)


def _time(value: Any) -> float | None:
    if value is not None and not 0 <= value < _LATEST_TIME:
        raise ValueError(f"{value} is not a time")
    return _number(value)
