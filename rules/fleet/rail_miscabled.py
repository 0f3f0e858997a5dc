from collections import Counter
from collections.abc import Iterator, Sequence

from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, warning
from hostcheck.rules.views.fleet.cabling import Cable, LeafGroup, LeafGroups, votes_on
from hostcheck.rules.views.fleet.hosts import Fleet, HostReport, host_list, hosts_about


@rule("rail-miscabled", scope="network", commands=("compare",))
def miscabled(fleet: Fleet, pods: LeafGroups) -> Iterator[Finding | Unchecked]:
    """A NIC is cabled to a different leaf switch than the same NIC of neighbouring hosts.

    In a rail-optimised network, each rail of a group of hosts has one leaf. A stray cable's traffic crosses the spines,
    or finds no route. The groups and leaves are inferred from LLDP, which lldpd or hostcheck receives. Other network
    designs are not flagged, nor are several hosts with one rail on its own leaf.
    """
    unseen = [*pods.unseen, *(report for report in fleet.reports if not report.facts)]
    if labels := tuple(report.label for report in unseen):
        yield Unchecked(
            labels,
            host_list(labels),
            "the switch of some rails is not known. That needs Ethernet, and lldpd, `serve` or --lldp",
        )
    if alone := tuple(pod.reports[0].label for pod in pods.all if len(pod.reports) == 1):
        yield Unchecked(alone, host_list(alone), "no other host of the same hardware is on the same switches")
    railed = [pod for pod in pods.all if pod.is_by_rails]
    if not railed:
        raise NotApplicable
    leaves = {leaf for pod in railed for leaf in pod.leaves}
    for pod in railed:
        votes = [votes_on(pod.hosts, rail) for rail in range(len(pod.leaves))]
        for switches, alike in pod.hosts.items():
            stray = [
                rail for rail, switch in enumerate(switches) if _is_stray(switch, pod.leaves[rail], votes[rail], leaves)
            ]
            agreeing = {rail: votes[rail][pod.leaves[rail] or ""] for rail in stray}
            yield from (_stray(report, cables, pod, agreeing) for report, cables in alike if stray)
        if disputed := _disputed_rails(pod, votes, leaves):
            yield _dispute(pod, disputed)


def _is_stray(switch: str | None, leaf: str | None, votes: Counter[str], leaves: set[str | None]) -> bool:
    if not switch or not leaf or switch == leaf:
        return False
    return switch in leaves or votes[switch] < 2


def _disputed_rails(pod: LeafGroup, votes: list[Counter[str]], leaves: set[str | None]) -> list[int]:
    """Yield the rails whose cabling has no majority. Two leaves that carry one rail are a design, but two leaves that
    each carry two rails show a swap.
    """
    tied = [rail for rail, leaf in enumerate(pod.leaves) if not leaf]
    rails_on = Counter(switch for rail in tied for switch in votes[rail])
    shared = leaves | {switch for switch, count in rails_on.items() if count > 1}
    return [rail for rail in tied if not shared.isdisjoint(votes[rail])]


def _stray(report: HostReport, cables: Sequence[Cable | None], pod: LeafGroup, agreeing: dict[int, int]) -> Finding:
    wrong = [(cable, pod.leaves[rail], count) for rail, count in agreeing.items() if (cable := cables[rail])]
    names = [cable[1] for cable, _, _ in wrong]
    is_swap = len(wrong) == 2 and {cable[2] for cable, _, _ in wrong} == {leaf for _, leaf, _ in wrong}
    return warning(
        hosts_about(names, [report.label]),
        "; ".join(f"{cable[1]} is on {cable[2]} and should be on {leaf}" for cable, leaf, _ in wrong),
        evidence=[
            f"{report.label} {name} ({place.partition('/')[0]}): LLDP shows "
            f"{switch}{f' port {port}' if port else ''}; {count} other hosts of its group have that rail on {leaf}"
            for (place, name, switch, port), leaf, count in wrong
        ],
        fix=f"Swap the cables of {' and '.join(names)}." if is_swap else "Move each cable to its rail's leaf.",
    )


def _dispute(pod: LeafGroup, rails: list[int]) -> Finding:
    evidence = []
    for alike in pod.hosts.values():
        _, cables = alike[0]
        wiring = ", ".join(f"{cable[1]} on {cable[2]}" for rail in rails if (cable := cables[rail]) and cable[2])
        evidence.append(f"{host_list(report.label for report, _ in alike)}: {wiring}")
    return warning(
        hosts_about([], pod.labels),
        f"these hosts cable rail {' and '.join(map(str, rails))} differently, with no majority",
        evidence=evidence,
        fix="Check these cables against the cabling plan, or compare more hosts on the same switches.",
        kind="no-majority",
    )
