"""The journal's lines: one for each finding that appeared, changed severity, was silenced or cleared."""

from collections.abc import Iterable

from hostcheck.outputs.terminal import printable
from hostcheck.state.faults import Change


def journal_lines(changes: Iterable[Change]) -> list[str]:
    return [printable(f"{kind}: {finding.severity} {finding.rule}: {finding.summary}") for kind, finding, _ in changes]
