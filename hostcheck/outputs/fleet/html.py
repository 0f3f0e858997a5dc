"""A fleet's page: the failing rules, a map of the hosts, and each bad host's faults."""

from collections import Counter
from collections.abc import Mapping, Sequence

from hostcheck.collectors.names import counted, fold, natural
from hostcheck.fleet.comparison import Comparison
from hostcheck.fleet.progress import COURSES
from hostcheck.fleet.verdicts import STATES, State
from hostcheck.outputs.fleet.answer import (
    WORDS,
    FleetFault,
    Trouble,
    by_fault,
    caveats,
    leading_causes,
    progress_line,
    tally,
    troubles,
)
from hostcheck.outputs.fleet.causes import causes_html
from hostcheck.outputs.fleet.text import overview, skipped_line
from hostcheck.outputs.html.markup import Content, Html, folded, join, section, table, tag
from hostcheck.outputs.html.page import SIGNS, badge, closing_sections, finding_cards, page, with_code
from hostcheck.rules.finding import SEVERITIES, Severity
from hostcheck.rules.views.fleet.cabling import LeafGroups
from hostcheck.rules.views.fleet.drift import FieldTallies, spelled
from hostcheck.rules.views.fleet.hosts import host_list

Anchors = Mapping[str, str]  # by host, the id of its card
_MOST_ROWS, _MOST_CARDS, _MOST_LINKS, _MOST_NAMED_TILES, _MANY_TILES = 40, 20, 12, 64, 2000
_TONES: dict[State, str] = {
    "fail": "critical",
    "warn": "warning",
    "partial": "partial",
    "missing": "missing",
    "pass": "ok",
}


def render(comparison: Comparison) -> str:
    found = troubles(comparison)
    anchors = {host: f"hosts-{number}" for number, each in enumerate(found, 1) for host in each.hosts}
    cards = [_card(trouble, anchors) for trouble in found]
    rest = cards[_MOST_CARDS:]
    notes = [
        (tag("code", count.rule), _hosts(count.hosts), count.example)
        for count in comparison.own_findings
        if count.severity == "info"
    ]
    skipped = skipped_line(comparison)
    return page(
        counted(len(comparison.verdicts), "host"),
        comparison.overall,
        filter(None, [progress_line(comparison), *caveats(comparison)]),
        comparison.time,
        section("Causes", causes_html(leading_causes(comparison))),
        section("Failing rules", _failing_rules(comparison, anchors)),
        section("Hosts", _map(comparison, anchors)),
        section("Not read", _long_table(("File", "Why"), comparison.fleet.unreadable)),
        section("Changes since the earlier reports", _progress(comparison, anchors)),
        section("Faults by host", cards[:_MOST_CARDS], folded(f"{len(rest)} more", rest) if rest else None),
        section(
            "Notes",
            finding_cards([finding for finding in comparison.outcome.findings if not finding.is_alarm]),
            _long_table(("Rule", "Hosts", "For example"), notes),
            tag("p", f"Not checked by the hosts: {skipped}", css="quiet") if skipped else None,
        ),
        section("Usual values", [tag("p", line) for line in overview(comparison)], _usual(comparison)),
        closing_sections(comparison.outcome),
        counts=tally(comparison),
    )


def _long_table(headings: Sequence[Content], rows: Sequence[Sequence[Content]], css: str = "") -> Html:
    first, rest = rows[:_MOST_ROWS], rows[_MOST_ROWS:]
    more = folded(counted(len(rest), "more row"), table(headings, rest, css)) if rest else None
    return join([table(headings, first, css) if first else None, more])


def _hosts(names: Sequence[str]) -> Content:
    """Render a list of hosts. Even a long one is complete, so that the browser's search finds every host."""
    short = host_list(names)
    if len(names) == 1:
        return short
    summary = [counted(len(names), "host"), " ", tag("span", short if len(short) < 30 else "", css="quiet")]
    return folded(summary, tag("p", ", ".join(names), css="names"))


def _links(names: Sequence[str], anchors: Anchors) -> Content:
    def link(name: str) -> Content:
        return [tag("a", name, href=f"#{anchors[name]}") if name in anchors else tag("span", name), " "]

    links = tag("p", map(link, sorted(names, key=natural)), css="names")
    return links if len(names) <= _MOST_LINKS else folded(counted(len(names), "host"), links)


def _failing_rules(comparison: Comparison, anchors: Anchors) -> Html:
    hosts: dict[tuple[Severity, str], dict[str, None]] = {}
    for host, verdict in comparison.verdicts.items():
        for fault in verdict.faults:
            hosts.setdefault((fault.severity, fault.rule), {})[host] = None
    rows = [
        (tag("code", rule), badge(severity), _links(list(hosts[severity, rule]), anchors))
        for severity, rule in sorted(hosts, key=lambda key: (-SEVERITIES.index(key[0]), -len(hosts[key]), key[1]))
    ]
    return _long_table(("Rule", "Severity", "Hosts"), rows, "rules")


def _map(comparison: Comparison, anchors: Anchors) -> Html:
    verdicts = comparison.verdicts
    is_named, counts = len(verdicts) <= _MOST_NAMED_TILES, Counter(verdict.state for verdict in verdicts.values())

    def tile(host: str) -> Html:
        state = verdicts[host].state
        return tag(
            "a" if host in anchors else "span",
            f"{SIGNS.get(_TONES[state], '?')} {host}" if is_named else None,
            css=_TONES[state],
            title=" ".join([host, *dict.fromkeys(fault.rule for fault in verdicts[host].faults)]),
            href=f"#{anchors[host]}" if host in anchors else "",
        )

    size = "named" if is_named else "small" if len(verdicts) > _MANY_TILES else ""
    lists = (
        folded([tag("span", css=_TONES[state]), f"{counts[state]} {WORDS[state]}"], _names(comparison.hosts(state)))
        for state in STATES
        if counts[state]
    )
    tiles = tag("div", map(tile, sorted(verdicts, key=natural)), css=f"tiles {size}".strip())
    return join([tiles, tag("div", lists, css="legend")])


def _names(hosts: Sequence[str]) -> Html:
    return tag("p", tag("code", fold(hosts)), css="names")


def _progress(comparison: Comparison, anchors: Anchors) -> Html:
    rows = [
        (COURSES[course], _links(hosts, anchors), line)
        for course in ("new", "unchecked", "fixed")
        for line, hosts in by_fault(comparison, course)
    ]
    return _long_table(("Course", "Hosts", "Fault"), rows)


def _card(trouble: Trouble, anchors: Anchors) -> Html:
    tone, is_crowd = _TONES[trouble.state], len(trouble.hosts) > _MOST_LINKS
    state = tag("span", f"{SIGNS.get(tone, '?')} {WORDS[trouble.state]}", css=f"badge {tone}")
    return tag(
        "article",
        tag("h3", state, " ", counted(len(trouble.hosts), "host") if is_crowd else ", ".join(trouble.hosts)),
        folded("Which", tag("p", ", ".join(trouble.hosts), css="names")) if is_crowd else None,
        map(_fault, trouble.faults),
        (tag("p", with_code(remark), css="remark") for remark in trouble.remarks),
        css=tone,
        id=anchors[trouble.hosts[0]],
    )


def _fault(fault: FleetFault) -> Html:
    finding = fault.finding
    commands = Html("\n".join(map(join, finding.commands)))
    evidence = [*finding.evidence, *(f"compared with the fleet: {each}" for each in fault.repeats)]
    rule = tag("code", SIGNS[finding.severity], " ", finding.rule, css=f"rule {finding.severity}")
    return folded(
        [rule, " ", tag("b", "New: ") if fault.is_new else None, finding.summary],
        tag("ul", (tag("li", line) for line in evidence), css="evidence") if evidence else None,
        tag("p", tag("b", "Fix: "), with_code(finding.advice)),
        tag("pre", commands) if commands else None,
        is_open=True,
    )


def _usual(comparison: Comparison) -> list[Html]:
    blocks = []
    for kind, tallies in comparison.views[FieldTallies].by_kind:
        values = ((each.title, "no majority" if each.usual is None else spelled(each.usual)) for each in tallies)
        facts = tag("dl", (tag("div", tag("dt", title), tag("dd", value)) for title, value in values))
        blocks.append(folded(f"{kind} ({counted(len(kind.reports), 'host')})", facts))
    rows = []
    for group in comparison.views[LeafGroups].all:
        if group.is_by_rails:
            rows.append((_hosts(group.labels), ", ".join(leaf or "?" for leaf in group.leaves)))
    cabling = folded(f"Cabling ({counted(len(rows), 'group')})", table(("Hosts", "Leaves, from rail 0"), rows))
    return [*blocks, cabling] if rows else blocks
