"""A fleet's comparison for a terminal: the odd ones out, then what the hosts found themselves."""

from hostcheck.fleet.comparison import Comparison
from hostcheck.outputs.report.text import counted, headline, join_blocks, outcome_blocks
from hostcheck.outputs.terminal import Screen, printable
from hostcheck.rules.views.fleet.cabling import Pods
from hostcheck.rules.views.fleet.hosts import HardwareGroups, host_list

_DAY = 86400


def render(comparison: Comparison, screen: Screen) -> str:
    fleet = comparison.fleet
    title = headline(counted(len(fleet.reports), "host"), comparison.overall, screen)
    unreadable = [screen.wrap(f"{file}: {reason}", "Not read: ") for file, reason in fleet.unreadable]
    return join_blocks(
        [
            "\n".join([title, *map(screen.wrap, overview(comparison))]),
            *outcome_blocks(comparison.outcome, screen),
            "\n".join(unreadable),
            _own_findings(comparison, screen),
        ]
    )


def overview(comparison: Comparison) -> list[str]:
    fleet, pods = comparison.fleet, comparison.views[Pods].all
    lines = [
        f"{host_list(each.label for each in kind.reports)}: {kind}." for kind in comparison.views[HardwareGroups].all
    ]
    lines += [f"Held against {fleet.reference.label}."] if fleet.reference else []
    if railed := [pod for pod in pods if pod.is_by_rails]:
        hosts = sum(len(pod.reports) for pod in railed)
        lines.append(f"{counted(hosts, 'host')} in {counted(len(railed), 'pod')} cabled by rails.")
    elif any(len(pod.reports) > 1 for pod in pods):
        lines.append("The network is not cabled by rails.")
    for severity, what in (("critical", "critical findings"), ("warning", "warnings")):
        if own := {host for count in comparison.own_findings if count.severity == severity for host in count.hosts}:
            lines.append(f"Apart from the comparison, {counted(len(own), 'host')} reported {what}.")
    newest = comparison.time or 0
    if stale := [each.label for each in fleet.reports if each.time and newest - each.time > _DAY]:
        lines.append(f"Over a day older than the newest report: {host_list(stale)}.")
    return lines


def skipped_line(comparison: Comparison) -> str:
    """The rules that hosts could not check themselves, by how many hosts."""
    rules: dict[int, list[str]] = {}
    for rule, hosts in comparison.own_skipped.items():
        rules.setdefault(len(hosts), []).append(rule)
    return " ".join(f"{', '.join(rules[count])} on {counted(count, 'host')}." for count in sorted(rules, reverse=True))


def _own_findings(comparison: Comparison, screen: Screen) -> str:
    lines = ["The hosts' own findings:" + ("" if comparison.own_findings else " none.")]
    for count in comparison.own_findings:
        word = screen.paint("NOTE" if count.severity == "info" else count.severity.upper(), count.severity)
        lines.append(f"  {word} {printable(count.rule)}, on {counted(len(count.hosts), 'host')}")
        lines += [screen.wrap(host_list(count.hosts), "    ")] if len(count.hosts) > 1 else []
        lines.append(screen.wrap(count.example, "    as " if len(count.hosts) > 1 else "    "))
    return "\n".join(filter(None, [*lines, screen.wrap(skipped_line(comparison), "  Not checked: ")]))
