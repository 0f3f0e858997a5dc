"""The result of `probe --hosts` and `probe --nccl`, as text, JSON and HTML."""

import statistics
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from hostcheck.collectors.names import counted, fold
from hostcheck.outputs.html.markup import Content, section, table, tag
from hostcheck.outputs.html.page import SIGNS, closing_sections, finding_cards, page
from hostcheck.outputs.report.folding import fold_findings
from hostcheck.outputs.report.json import dump, outcome_fields
from hostcheck.outputs.report.text import headline, join_blocks, outcome_blocks
from hostcheck.outputs.terminal import Screen
from hostcheck.rules.engine import Outcome
from hostcheck.rules.views.fabric.probed import FabricProbe, NcclRun, ProbedNic
from hostcheck.rules.views.fabric.probed_incast import Verdict, verdict_of
from hostcheck.rules.views.fabric.probed_paths import hops

_VERDICTS: dict[Verdict, str] = {
    "ecn-works": "ECN works",
    "marks": "the switch marks packets",
    "no-marks": "no packet gets an ECN mark, so only PFC slows the senders",
    "lossy": "the priority is lossy",
    "loss-despite-pfc": "packets are lost despite PFC",
    "no-notifications": "the receiver sends no congestion notifications",
    "notifications-ignored": "notifications are ignored",
    "marks-unseen": "nothing is lost, and marks cannot be seen",
    "not-congested": "the port was not congested",
}
_TRANSPORTS = {"rdma": " over RDMA", "socket": " over TCP", "none": ""}


class ProbeReport(NamedTuple):
    """Everything that a probe of several hosts reports."""

    hosts: tuple[str, ...]
    outcome: Outcome
    fabric: FabricProbe | None
    nccl: NcclRun | None
    transport: str  # of the all-reduce: rdma, socket or none
    gpudirect: bool | None
    logs: Mapping[str, str]  # NCCL's, by host


def render_text(report: ProbeReport, screen: Screen) -> str:
    """Give the verdict, what was measured, and then the findings."""
    heading = [headline(fold(report.hosts), report.outcome, screen), *map(screen.wrap, _overview(report))]
    return join_blocks(["\n".join(heading), *outcome_blocks(report.outcome, screen)])


def render_json(report: ProbeReport) -> str:
    """Give the usual fields of a report, and the measurements under `probe`."""
    probe: dict[str, Any] = {"hosts": report.hosts}
    if report.fabric:
        probe |= _fabric_fields(report.fabric)
    if run := report.nccl:
        probe["nccl"] = {
            "result": run.result,
            "transport": report.transport,
            "gpudirect": report.gpudirect,
            "busbw": run.busbw,
            "ceiling": run.ceiling,
            "library": run.library,
            "ranks": [rank._asdict() for rank in run.ranks],
        }
    fields = outcome_fields(fold(report.hosts), report.outcome)
    not_seen = [spot._asdict() for spot in report.outcome.blind_spots]
    return dump(fields | {"coverage": report.outcome.coverage, "not_seen": not_seen, "probe": probe})


def render_html(report: ProbeReport) -> str:
    """Give a page with the findings, and a heat map of hosts by rails."""
    return page(
        fold(report.hosts),
        report.outcome,
        _overview(report),
        time.time(),
        section("Findings", finding_cards(fold_findings(report.outcome.findings))),
        section("Gb/s sent / received, by host and rail", report.fabric and _heat_map(report.fabric, report.outcome)),
        closing_sections(report.outcome),
    )


def _overview(report: ProbeReport) -> list[str]:
    lines = _fabric_lines(report.fabric) if report.fabric else []
    if run := report.nccl:
        way = _TRANSPORTS[report.transport]
        if report.transport == "rdma" and report.gpudirect is not None:
            way += " with GPUDirect" if report.gpudirect else " without GPUDirect"
        subject = f"An all-reduce on {counted(len(run.ranks), 'GPU')}{way}"
        if run.busbw is None:
            lines.append(f"{subject} {'gave wrong sums' if run.result == 'wrong' else run.result}.")
        elif len(run.ranks) == 1:
            lines.append(f"{subject} gave the right sums. One GPU has no bandwidth to measure.")
        else:
            share = f", {run.busbw / run.ceiling:.0%} of the rails' {run.ceiling:.4g} GB/s" if run.ceiling else ""
            size = f"{run.ranks[0].bytes >> 20} MiB"
            lines.append(f"{subject} gave the right sums. Its bus bandwidth at {size} was {run.busbw:.3g} GB/s{share}.")
        lines.append(f"The library was {run.library}.")
    return lines


def _fabric_lines(fabric: FabricProbe) -> list[str]:
    reached = sum(path.is_open for path in fabric.paths)
    lines = [f"Packets arrived on {reached} of {len(fabric.paths)} paths between {counted(len(fabric.nics), 'NIC')}."]
    if rates := [transfer.gbps for transfer in fabric.speeds.transfers]:
        low, median = min(rates), statistics.median(rates)
        lines.append(
            f"RDMA writes from host memory carried a median of {median:.4g} Gb/s. The slowest carried {low:.4g} Gb/s."
        )
    if verdicts := Counter(map(verdict_of, fabric.incasts or ())):
        parts = [f"{_VERDICTS[verdict]} ({counted(count, 'port')})" for verdict, count in verdicts.most_common()]
        lines.append(f"With several senders to one port (incast), {'; '.join(parts)}.")
    if not all(nic.is_roce for nic in fabric.nics):
        lines.append(
            "InfiniBand has no IP header, so DSCP, ECN and hop count were not tested. Each path used only one route."
        )
    return lines


def _fabric_fields(fabric: FabricProbe) -> dict[str, Any]:
    def name(nic: ProbedNic) -> dict[str, str]:
        return {"host": nic.host, "nic": nic.name}

    nics, paths, incasts = [], [], []
    for nic in fabric.nics:
        sent, received = fabric.speeds.best((nic, "sends")), fabric.speeds.best((nic, "receives"))
        nics.append(
            name(nic) | {"rail": nic.rail, "ceiling_gbps": nic.gbps, "sent_gbps": sent, "received_gbps": received}
        )
    for path in fabric.paths:
        paths.append(
            {
                "from": name(path.source),
                "to": name(path.target),
                "sent": path.sent * len(path.arrived),
                "lost": path.lost,
                "largest": path.largest,
                "classes": path.classes,
                "routers": hops(path) if path.hop_limits else None,
            }
        )
    for incast in fabric.incasts or ():
        ends = {"target": name(incast.target), "senders": list(map(name, incast.senders))}
        incasts.append(incast._asdict() | ends | {"verdict": verdict_of(incast)})
    return {"nics": nics, "paths": paths, "incasts": incasts}


def _heat_map(fabric: FabricProbe, outcome: Outcome) -> Content:
    """Return a table of hosts by rails. Hosts with a fault or an untested NIC come first, so that they stand out."""
    severities: dict[tuple[str, str], str] = {}
    for finding in reversed(outcome.findings):
        for host in finding.at_fault("host"):
            severities |= {(host, name): finding.severity for name in finding.at_fault("device")}
    nics = {(nic.host, nic.rail): nic for nic in fabric.nics}
    rails = dict(sorted({nic.rail: nic.name for nic in reversed(fabric.nics)}.items()))

    def cell(nic: ProbedNic | None) -> Content:
        if nic is None:
            return tag("span", "not tested", css="heat missing")
        rates = [fabric.speeds.best((nic, "sends")), fabric.speeds.best((nic, "receives"))]
        text = " / ".join("-" if rate is None else f"{rate:.3g}" for rate in rates)
        if state := severities.get((nic.host, nic.name)):
            return tag("span", f"{SIGNS[state]} {text}", css=f"heat {state}")
        share = min(rate or 0 for rate in rates) / fabric.speeds.ceiling(nic) / (fabric.speeds.typical_share or 1)
        return tag("span", text, css="heat ok" if share >= 0.95 else "heat partial")

    marked = {host for host, _ in (*severities, *fabric.left_out)}
    hosts = sorted(fabric.hosts, key=lambda host: host not in marked)
    rows = []
    for host in hosts:
        rows.append([host, *(cell(nics.get((host, rail))) for rail in rails)])
    legend = "Green is within 5% of the typical NIC, and grey is below that. A sign marks a NIC with a finding."
    return [tag("p", legend, css="quiet"), table(["Host", *rails.values()], rows, "chain")]
