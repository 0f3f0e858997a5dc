"""`hostcheck topo`."""

from collections.abc import Iterator
from typing import Any

from hostcheck.checking import Report
from hostcheck.outputs.report.json import dump
from hostcheck.outputs.report.text import join_blocks
from hostcheck.outputs.report.topology_tree import Node, topology_tree
from hostcheck.outputs.tables import Cell, draw_table
from hostcheck.outputs.terminal import Screen, printable
from hostcheck.rules.views.topology.devices import Devices, Gpu, Nic
from hostcheck.rules.views.topology.paths import MEANING, Paths
from hostcheck.rules.views.topology.placement import Placement

_GPUS_PER_TABLE = 12


def _matrix(report: Report) -> dict[str, dict[str, str | None]]:
    """Return the path from each GPU and NIC to each GPU."""
    devices, paths = report.views[Devices], report.views[Paths]

    def cell(gpu: Gpu, other: Gpu | Nic) -> str | None:
        if other is gpu:
            return "X"
        own_link = devices.vendor.peer_links.get((gpu.number, other.number)) if isinstance(other, Gpu) else None
        return own_link or paths.between(gpu, other).or_none()

    ends: list[Gpu | Nic] = [*devices.gpus, *devices.nics]
    matrix = {}
    for other in ends:
        matrix[str(other)] = {str(gpu): cell(gpu, other) for gpu in devices.gpus}
    return matrix


def as_json(report: Report) -> str:
    def fields(node: Node) -> dict[str, Any]:
        return node._asdict() | {
            "faults": [each.rule for each in node.faults],
            "children": list(map(fields, node.children)),
        }

    tree = list(map(fields, topology_tree(report)))
    return dump({"schema": 1, "host": report.hostname, "tree": tree, "matrix": _matrix(report)})


def as_text(report: Report, screen: Screen) -> str:
    if not (tops := topology_tree(report)):
        return f"{printable(report.hostname)}: no GPU and no RDMA NIC to draw.\n"
    rows = [row for top in tops for row in _rows(top, "", "")]
    blocks = [screen.paint(printable(report.hostname), "bold"), _tree(rows, screen), *_tables(report, screen)]
    if any(node.faults for _, node in rows):
        blocks.append("! marks a fault. `hostcheck run` gives its evidence and fix.")
    return join_blocks(blocks)


def _rows(node: Node, lead: str, below: str) -> Iterator[tuple[str, Node]]:
    yield lead, node
    for child in node.children:
        is_last = child is node.children[-1]
        yield from _rows(child, below + ("└─ " if is_last else "├─ "), below + ("   " if is_last else "│  "))


def _tree(rows: list[tuple[str, Node]], screen: Screen) -> str:
    width = max(len(lead + node.name) for lead, node in rows if node.kind != "numa")
    has_links = any(node.link for _, node in rows)
    lines = []
    for lead, node in rows:
        columns = [
            f"{lead + node.name:{width}}",
            node.bdf or "",
            f"{node.link or '':8}" if has_links else "",
            node.detail,
        ]
        line = printable(
            f"{node.name}  {node.detail}" if node.kind == "numa" else "  ".join(filter(None, columns))
        ).rstrip()
        marks = "  ".join(f"! {fault.rule}" for fault in node.faults)
        if marks and len(line) + len(marks) + 2 > screen.width:
            line += "\n" + lead.replace("├─", "│ ").replace("└─", "  ")
        lines.append(f"{line}  {screen.paint(marks, node.faults[0].severity)}" if marks else line)
    return "\n".join(lines)


def _tables(report: Report, screen: Screen) -> Iterator[str]:
    placed, matrix = report.views[Placement].gpus, _matrix(report)
    own = {(each.nic.name, str(each)) for each in placed if each.nic}

    def cell(row: str, gpu: str) -> Cell:
        text = matrix[row][gpu] or "?"
        if (row, gpu) in own:
            return f"{text}*", "ok"
        return text, "dim" if text in ("SYS", "NODE", "X") else ""

    for start in range(0, len(placed), _GPUS_PER_TABLE):
        gpus = [str(each) for each in placed[start : start + _GPUS_PER_TABLE]]
        rows: list[list[Cell]] = []
        for row in matrix:
            rows.append([row, *(cell(row, gpu) for gpu in gpus)])
        yield draw_table(["", *gpus], rows, screen)
    shown = {text for row in matrix.values() for text in row.values()}
    legend = [f"{name}: through {meaning}." for name, meaning in MEANING.items() if name in shown]
    if any((text or "").startswith("NV") for text in shown):
        legend.append("NVn: n NVLinks.")
    if own:
        legend.insert(0, "*: the GPU's fabric NIC.")
    yield screen.wrap(" ".join(legend))
