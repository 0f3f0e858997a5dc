"""Holds an output against its file in tests/golden_outputs. UPDATE_GOLDEN=1 rewrites the files."""

import os
from pathlib import Path


def assert_golden(name, text):
    path = Path(__file__).parent / "golden_outputs" / name
    if os.environ.get("UPDATE_GOLDEN"):
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    assert text == path.read_text()


def assert_messages(rule, **cases):
    """Holds all that a rule says in each named case against rules/<rule>.txt. A case is what `check` returns."""
    outcomes = {name: case.report.outcome if hasattr(case, "report") else case for name, case in cases.items()}
    assert any(finding.rule == rule for outcome in outcomes.values() for finding in outcome.findings)
    blocks = []
    for name, outcome in outcomes.items():
        lines = [line for finding in outcome.findings if finding.rule == rule for line in _message(finding)]
        for gap in (gap for check in outcome.checks if check.rule == rule for gap in check.unchecked):
            lines.append(f"NOT CHECKED [{' '.join(gap.subjects)}] {gap.origin}: {gap.why}")
        assert lines, f"{rule} says nothing in {name}"
        blocks.append("".join(f"{line}\n" for line in (f"# {name.replace('_', ' ')}", *lines)))
    assert_golden(f"rules/{rule}.txt", "\n".join(blocks))


def messages(outcomes):
    """Return all that any rule says in each named outcome. A line that an earlier one has said is left out."""
    blocks, said = [], set()
    for name, outcome in outcomes.items():
        lines = [line for finding in outcome.findings for line in _message(finding)]
        lines += [f"NOT CHECKED {check.rule}: {gap.why}" for check in outcome.checks for gap in check.unchecked]
        if new := [line for line in lines if line not in said]:
            blocks.append("".join(f"{line}\n" for line in (f"# {name}", *new)))
        said.update(lines)
    return "\n".join(blocks)


def _message(finding):
    yield f"{finding.severity.upper()} ({finding.scope}) [{' '.join(finding.subjects)}]"
    yield f"  {finding.summary}"
    yield from (f"  - {line}" for line in finding.evidence)
    yield f"  Fix: {finding.advice}"
    yield from (f"  $ {command}" for command in finding.commands)
