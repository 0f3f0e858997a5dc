"""How much of the host a report rests on, for JSON."""

from typing import Any

from hostcheck.checking import Report


def coverage_fields(report: Report) -> dict[str, Any]:
    return {
        "coverage": report.outcome.coverage,
        "not_seen": [spot._asdict() for spot in report.outcome.blind_spots],
        "config_notes": report.config_notes,
    }
