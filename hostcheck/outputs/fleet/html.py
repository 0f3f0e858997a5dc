"""A fleet's page: a map of the hosts, the outliers, and hosts against rules. Hosts that are alike share a row."""

from collections import Counter
from collections.abc import Mapping, Sequence

from hostcheck.collectors.names import natural
from hostcheck.fleet.comparison import Comparison
from hostcheck.outputs.fleet.text import overview, skipped_line
from hostcheck.outputs.html.markup import Content, Html, folded, join, section, table, tag
from hostcheck.outputs.html.page import SIGNS, badge, closing_sections, finding_cards, page
from hostcheck.outputs.report.text import counted
from hostcheck.rules.finding import SEVERITIES, Severity
from hostcheck.rules.views.fleet.cabling import Pods
from hostcheck.rules.views.fleet.drift import FieldTallies, spelled
from hostcheck.rules.views.fleet.hosts import host_list

Marks = Mapping[str, Mapping[str, Severity]]
_MOST_ROWS, _MOST_NAMED_TILES, _MANY_TILES = 40, 64, 2000
_LEGEND = {
    "critical": "critical",
    "warning": "warning",
    "info": "notes only",
    "ok": "no finding",
    "missing": "no report",
}


def render(comparison: Comparison) -> str:
    fleet, marks = comparison.fleet, comparison.severities()
    own = [
        (tag("code", count.rule), badge(count.severity), _hosts(count.hosts), count.example)
        for count in comparison.own_findings
    ]
    skipped = skipped_line(comparison)
    return page(
        counted(len(fleet.reports), "host"),
        comparison.overall,
        overview(comparison),
        comparison.time,
        section("Hosts", _map(marks, set(fleet.missing))),
        section("Hosts against rules", _matrix(marks)),
        section("Outliers", finding_cards(comparison.outcome.findings)),
        section(
            "The hosts' own findings",
            _long_table(("Rule", "Severity", "Hosts", "For example"), own) or tag("p", "None."),
            tag("p", f"Not checked: {skipped}", css="quiet") if skipped else None,
        ),
        section("Not read", _long_table(("File", "Why"), fleet.unreadable)),
        section("What is usual", _usual(comparison)),
        closing_sections(comparison.outcome),
    )


def _long_table(headings: Sequence[Content], rows: Sequence[Sequence[Content]], css: str = "") -> Html:
    first, rest = rows[:_MOST_ROWS], rows[_MOST_ROWS:]
    more = folded(counted(len(rest), "more row"), table(headings, rest, css)) if rest else None
    return join([table(headings, first, css) if first else None, more])


def _hosts(names: Sequence[str]) -> Content:
    """A long list is there in full, so that the browser's search finds a host."""
    short = host_list(names)
    if len(names) == 1:
        return short
    summary = [counted(len(names), "host"), " ", tag("span", short if len(short) < 30 else "", css="quiet")]
    return folded(summary, tag("p", ", ".join(names), css="names"))


def _gravest(rules: Mapping[str, Severity]) -> int:
    return max(map(SEVERITIES.index, rules.values()), default=-1)


def _map(marks: Marks, missing: set[str]) -> Html:
    states = {host: "missing" if host in missing else (*SEVERITIES, "ok")[_gravest(marks[host])] for host in marks}
    is_named, counts = len(states) <= _MOST_NAMED_TILES, Counter(states.values())
    tiles = (
        tag(
            "span",
            f"{SIGNS.get(states[host], '?')} {host}" if is_named else None,
            css=states[host],
            title=" ".join([host, *marks[host]]),
        )
        for host in sorted(states, key=natural)
    )
    legend = ([tag("span", css=state), f"{counts[state]} {word} "] for state, word in _LEGEND.items() if counts[state])
    size = "named" if is_named else "small" if len(states) > _MANY_TILES else ""
    return join([tag("div", tiles, css=f"tiles {size}".strip()), tag("p", legend, css="legend")])


def _matrix(marks: Marks) -> Html:
    alike: dict[tuple[tuple[str, Severity], ...], list[str]] = {}
    for host, found in marks.items():
        alike.setdefault(tuple(sorted(found.items())), []).append(host)
    if not (rules := sorted({rule for pattern in alike for rule, _ in pattern})):
        return Html()

    def cell(severity: Severity | None) -> Html:
        return tag("span", SIGNS[severity], css=f"mark {severity}", title=severity) if severity else Html("&middot;")

    rows = [
        [_hosts(alike[pattern]), *map(cell, map(dict(pattern).get, rules))]
        for pattern in sorted(alike, key=lambda pattern: (-_gravest(dict(pattern)), -len(alike[pattern])))
    ]
    return _long_table(["Hosts", *(tag("code", rule) for rule in rules)], rows, "matrix")


def _usual(comparison: Comparison) -> list[Html]:
    blocks = []
    for kind, tallies in comparison.views[FieldTallies].by_kind:
        values = ((each.title, "no majority" if each.usual is None else spelled(each.usual)) for each in tallies)
        facts = tag("dl", (tag("div", tag("dt", title), tag("dd", value)) for title, value in values))
        blocks.append(folded(f"{kind} ({counted(len(kind.reports), 'host')})", facts))
    pods = [
        (_hosts([report.label for report in pod.reports]), ", ".join(leaf or "?" for leaf in pod.leaves))
        for pod in comparison.views[Pods].all
        if pod.is_by_rails
    ]
    cabling = folded(f"Cabling ({counted(len(pods), 'pod')})", table(("Pod", "Leaves, from rail 0"), pods))
    return [*blocks, cabling] if pods else blocks
