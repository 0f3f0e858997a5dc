"""Causes across hosts as JSON, text and HTML."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hostcheck.collectors.names import counted
from hostcheck.outputs.html.markup import Html, folded, join, tag
from hostcheck.outputs.html.page import badge, with_code
from hostcheck.outputs.terminal import Screen
from hostcheck.rules.views.fleet.causes import RootCause
from hostcheck.rules.views.fleet.hosts import host_list
from hostcheck.rules.views.job.model import job_title

_MOST_ENTRIES, _MOST_JOBS = 10, 4


def cause_fields(cause: RootCause) -> dict[str, Any]:
    """Return the JSON fields of a cause."""
    names = ("rule", "host", "severity", "subjects", "summary", "fix", "jobs")
    return {name: getattr(cause, name) for name in names} | {"victims": list(cause.victims)}


class _Entry(NamedTuple):
    """One cause, or the same fault on several hosts where it has no victims."""

    cause: RootCause
    hosts: list[str]
    jobs: list[str]

    @property
    def title(self) -> str:
        return f"{host_list(self.hosts)}: {self.cause.summary}" if self.hosts else self.cause.summary

    @property
    def details(self) -> list[tuple[str, str]]:
        """The lines below the title, each with its heading."""
        cause, lines = self.cause, []
        if cause.victims:
            rules = dict.fromkeys(finding.rule for findings in cause.victims.values() for finding in findings)
            lines.append(("Victims", f"{host_list(cause.victims)} ({', '.join(rules)})"))
            alarms = ((host, finding) for host, findings in cause.victims.items() for finding in findings)
            host, worst = max(alarms, key=lambda alarm: alarm[1].weight)
            lines.append(("For example", f"{host}: {worst.summary}"))
        if cause.echoes:
            lines.append(("Also explains", ", ".join(dict.fromkeys(finding.rule for finding in cause.echoes))))
        if jobs := [job_title(job) for job in dict.fromkeys(self.jobs)]:
            more = f" and {len(jobs) - _MOST_JOBS} more" if len(jobs) > _MOST_JOBS else ""
            lines.append(("Affects", ", ".join(jobs[:_MOST_JOBS]) + more))
        if cause.host is None:  # A host's fix is in its own entry.
            lines.append(("Fix", cause.fix))
        return lines


def _entries(causes: Sequence[RootCause]) -> tuple[list[_Entry], list[_Entry]]:
    """Return the entries to show first, and the rest. A cause that has victims is always among the first."""
    alike: dict[object, _Entry] = {}
    for position, cause in enumerate(causes):
        key = position if cause.victims else (cause.rule, cause.severity, cause.summary)
        entry = alike.setdefault(key, _Entry(cause, [], []))
        entry.hosts.extend(filter(None, [cause.host]))
        entry.jobs.extend(cause.jobs)
    first: list[_Entry] = []
    rest: list[_Entry] = []
    for position, entry in enumerate(alike.values()):
        (first if position < _MOST_ENTRIES or entry.cause.victims else rest).append(entry)
    return first, rest


def causes_text(causes: Sequence[RootCause], screen: Screen) -> str:
    """Return a block with a few lines for each cause."""
    first, rest = _entries(causes)
    lines = [f"{counted(len(causes), 'cause')}:"] if causes else []
    for entry in first:
        severity = entry.cause.severity
        text = screen.wrap(f"{severity} {entry.cause.rule}, {entry.title}", "  ").replace("\n", "\n  ")
        lines.append(text.replace(severity, screen.paint(severity, severity), 1))
        lines += [screen.wrap(detail, f"    {heading}: ") for heading, detail in entry.details]
    if rest:
        lines.append(
            f"  and {sum(len(entry.hosts) for entry in rest)} more with no victims, which are listed below by host"
        )
    return "\n".join(lines)


def causes_html(causes: Sequence[RootCause]) -> Html:
    """Return a card for each cause."""

    def card(entry: _Entry) -> Html:
        cause = entry.cause
        heading = tag("h3", badge(cause.severity), " ", entry.title, " ", tag("code", cause.rule, css="rule"))
        details = [tag("p", tag("b", f"{name}: "), with_code(detail)) for name, detail in entry.details]
        return tag("article", heading, details, css=cause.severity)

    first, rest = _entries(causes)
    return join([map(card, first), folded(f"{len(rest)} more", map(card, rest)) if rest else None])
