"""The settings of each RoCE port's switch port, as table rows for any output."""

from typing import NamedTuple

from hostcheck.checking import Report
from hostcheck.outputs.report.lossless_chain import ChainLink
from hostcheck.rules.views.fabric.lossless import RocePort, RocePorts

COLUMNS = ("PFC", "RoCE priority", "max frame size")


class SwitchRow(NamedTuple):
    port: RocePort
    cells: tuple[ChainLink, ...]  # one for each of COLUMNS


def switch_rows(report: Report) -> list[SwitchRow]:
    """Return a row for each port, or no rows if no switch advertises more than its name."""
    rows = [SwitchRow(port, _cells(port, report)) for port in report.views[RocePorts].all]
    return rows if any(cell.state != "unknown" for row in rows for cell in row.cells) else []


def _cells(port: RocePort, report: Report) -> tuple[ChainLink, ...]:
    switch = port.switch
    own = (each for each in report.outcome.findings if each.is_alarm and {str(port), str(port.rail)} & {*each.labels})
    rules = {finding.rule for finding in own}
    willing = ", willing" if switch.is_willing else ""
    pfc = switch.pfc.map(lambda each: (",".join(map(str, each)) or "off") + willing)
    is_too_small = "roce-mtu" in rules and not switch.carries(port.rail.mtu.assuming(0))
    shown = (
        (pfc.or_none(), "pfc-switch-mismatch" in rules),
        (switch.roce_priority, False),
        (switch.frame_bytes, is_too_small),
    )
    return tuple(
        ChainLink(name, "?", "unknown", "the switch does not advertise it")
        if value is None
        else ChainLink(name, str(value), "broken" if is_broken else "ok", f"from {switch}")
        for name, (value, is_broken) in zip(COLUMNS, shown, strict=True)
    )
