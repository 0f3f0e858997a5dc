"""The lossless chain of each RoCE port as a row of links, for any output to draw."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeVar

from hostcheck.checking import Report
from hostcheck.collectors.fact import Fact, derive, require
from hostcheck.rules.views.fabric.lossless import RocePort, RocePorts, TrafficFlow

T = TypeVar("T")
LINKS = ("class", "DSCP", "trust", "priority", "PFC", "buffer", "pause", "ECN", "CNP")


class ChainLink(NamedTuple):
    name: str
    text: str
    state: Literal["ok", "broken", "unknown"]
    note: str  # where it was read, or why it is not known


class ChainRow(NamedTuple):
    nic: str
    netdev: str
    traffic: str  # "host", or the name of a job that uses another traffic class
    links: tuple[ChainLink, ...]  # one for each of LINKS
    pid: int | None  # the job's first process
    is_class_forced: bool


def chain_rows(report: Report) -> list[ChainRow]:
    rows = []
    for port in report.views[RocePorts].all:
        flows = {flow.traffic_class.or_none(): flow for flow in reversed(port.flows)}
        for flow in port.flows:
            if flows[flow.traffic_class.or_none()] is not flow:
                continue
            links = _links(port, flow, _broken(report, port, flow))
            rows.append(
                ChainRow(
                    str(port.rail),
                    port.netdev,
                    flow.setup.label or "host",
                    links,
                    flow.setup.process.pid,
                    flow.is_forced,
                )
            )
    return rows


def _broken(report: Report, port: RocePort, flow: TrafficFlow) -> set[str]:
    """Return the settings that a finding blames, so that the table and the findings agree."""
    findings = [each for each in report.outcome.findings if each.is_alarm and str(port) in each.labels]
    rules = {finding.rule for finding in findings}
    broken = {link for rule, link in (("pfc-global-pause", "pause"), ("ecn-disabled", "ECN")) if rule in rules}
    protected = port.qos.pfc.assuming(())
    if "pfc-disabled" in rules or ("pfc-global-pause" in rules and not protected):
        broken.add("buffer" if protected else "PFC")
    if "pfc-priority-mismatch" in rules and flow.priority.known and flow.priority.value not in protected:
        broken.add("trust" if port.qos.trust.or_none() == "pcp" else "priority")
    return broken


def _links(port: RocePort, flow: TrafficFlow, broken: set[str]) -> tuple[ChainLink, ...]:
    def link(name: str, fact: Fact[T], show: Callable[[T], str] = str) -> ChainLink:
        if not fact.known:
            return ChainLink(name, "?", "unknown", fact.why)
        return ChainLink(name, show(fact.value), "broken" if name in broken else "ok", fact.origin)

    def ecn() -> str:
        reacts = [congestion.reacts[priority].value for priority in priorities or range(8)]
        if not (notifies := any(fact.or_none() for fact in congestion.notifies.values())):
            require(*congestion.notifies.values())
        if all(reacts) and notifies:
            return "on"
        return "partly" if any(reacts) or notifies else "off"

    qos, congestion = port.qos, port.congestion
    priorities = [flow.priority.value] if flow.priority.known else port.priorities
    return (
        link("class", flow.traffic_class),
        link("DSCP", flow.traffic_class, lambda traffic_class: str(traffic_class >> 2)),
        link("trust", qos.trust),
        link("priority", flow.priority),
        link("PFC", qos.pfc, lambda protected: ",".join(map(str, protected)) or "off"),
        link("buffer", qos.buffers, lambda sizes: f"{min(sizes[p] for p in priorities or [0]) / 1024:.0f} KiB"),
        link("pause", qos.pause, lambda pause: "on" if pause.is_on else "off"),
        link("ECN", derive(congestion.reacts[0].origin, ecn)),
        link("CNP", congestion.cnp_priority, lambda priority: f"prio {priority}"),
    )
