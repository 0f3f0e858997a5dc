"""A host's page: the verdict, the findings, the topology with its faults marked, and the lossless chain."""

from collections.abc import Sequence

from hostcheck.checking import Report
from hostcheck.outputs.html.markup import Html, join, section, table, tag
from hostcheck.outputs.html.page import SIGNS, closing_sections, finding_cards, page
from hostcheck.outputs.report.folding import fold_findings
from hostcheck.outputs.report.lossless_chain import LINKS, ChainLink, chain_rows
from hostcheck.outputs.report.switch_ports import COLUMNS, switch_rows
from hostcheck.outputs.report.text import overview
from hostcheck.outputs.report.topology_tree import Node, topology_tree
from hostcheck.rules.finding import Finding
from hostcheck.rules.views.fleet.drift_fields import FIELDS
from hostcheck.rules.views.fleet.inventory import Inventory

_SYSTEM = (
    *("product", "bios", "kernel", "gpu_driver", "nic_firmware", "nccl_version", "iommu", "mtu"),
    *("rocm", "rdma_core", "efa_installer", "aws_ofi_nccl", "libfabric"),
)


def render(report: Report) -> str:
    findings, attempt = fold_findings(report.outcome.findings), report.views.attempt
    topology = attempt("the topology", lambda: [_numa_node(node, findings) for node in topology_tree(report)])
    chain = attempt("the lossless chain", lambda: _chain(report))
    system = attempt("the system's facts", lambda: _system(report))
    return page(
        report.hostname,
        report.outcome,
        overview(report),
        report.host.clock.now,
        section("Findings", finding_cards(findings)),
        section("Topology", topology),
        section("Lossless chain", chain),
        section("Switch ports", attempt("the switch ports", lambda: _switch_ports(report))),
        section("System", system),
        closing_sections(report.outcome),
    )


def _numa_node(node: Node, findings: Sequence[Finding]) -> Html:
    title = tag("h3", node.name, " ", tag("span", node.detail, css="quiet"), _faults(node, findings))
    return tag("div", title, tag("ul", (_branch(each, findings) for each in node.children), css="roots"), css="numa")


def _branch(node: Node, findings: Sequence[Finding]) -> Html:
    state = node.faults[0].severity if node.faults else "spare" if node.kind == "nic" and not node.is_fabric else ""
    box = tag(
        "div",
        tag("span", node.link, css="link") if node.link else None,
        tag("b", node.name),
        (tag("small", line) for line in (node.bdf, node.detail) if line),
        _faults(node, findings),
        css=f"box {node.kind} {state}".strip(),
    )
    return tag("li", box, tag("ul", (_branch(each, findings) for each in node.children)) if node.children else None)


def _faults(node: Node, findings: Sequence[Finding]) -> list[Html]:
    def link(fault: Finding) -> Html:
        cards = (n for n, each in enumerate(findings, 1) if (each.rule, each.what) == (fault.rule, fault.what))
        text = f"{SIGNS[fault.severity]} {fault.rule}"
        return tag("a", text, css=f"fault {fault.severity}", href=f"#finding-{next(cards, 1)}", title=fault.summary)

    return list(map(link, node.faults))


def _step(link: ChainLink) -> Html:
    sign = f"{SIGNS['critical']} " if link.state == "broken" else ""
    return tag("span", sign, link.text, css=f"step {link.state}", title=link.note)


def _switch_ports(report: Report) -> Html | None:
    cells = [
        [[str(port.rail), " ", tag("span", port.netdev, css="quiet")], port.switch.name or "?", *map(_step, told)]
        for port, told in switch_rows(report)
    ]
    return table(("Port", "switch", *COLUMNS), cells, "chain") if cells else None


def _chain(report: Report) -> Html | None:
    if not (rows := chain_rows(report)):
        return None
    cells = [
        [
            [row.nic, " ", tag("span", row.netdev, f", {row.traffic}" if row.pid else "", css="quiet")],
            *map(_step, row.links),
        ]
        for row in rows
    ]
    unknown = dict.fromkeys(
        f"{link.name}: {link.note}" for row in rows for link in row.links if link.state == "unknown"
    )
    return join(
        [
            tag(
                "p",
                "From left to right: how RDMA traffic gets its priority, and how PFC and ECN protect that priority.",
                css="quiet",
            ),
            table(("Port", *LINKS), cells, "chain"),
            tag("p", f"Not known. {'; '.join(unknown)}.", css="quiet") if unknown else None,
        ]
    )


def _system(report: Report) -> Html | None:
    inventory = report.views[Inventory]
    titles = {key: FIELDS[key].title for key in _SYSTEM}
    pairs = [
        (title, value if isinstance(value, str) else ", ".join(value))
        for key, title in titles.items()
        if (value := inventory.facts.get(key))
    ]
    pairs += (inventory.settings or {}).items()
    return tag("dl", (tag("div", tag("dt", title), tag("dd", value)) for title, value in pairs)) if pairs else None
