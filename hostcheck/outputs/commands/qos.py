"""`hostcheck qos`."""

from hostcheck.checking import Report
from hostcheck.collectors.names import fold
from hostcheck.outputs.report.json import dump, outcome_fields
from hostcheck.outputs.report.lossless_chain import LINKS, ChainLink, ChainRow, chain_rows
from hostcheck.outputs.report.switch_ports import COLUMNS, switch_rows
from hostcheck.outputs.report.text import headline, join_blocks, main_reasons, outcome_blocks
from hostcheck.outputs.tables import Cell, draw_table
from hostcheck.outputs.terminal import Screen, printable
from hostcheck.rules.views.fabric.lossless import RocePort, RocePorts

_SWITCH_RULE = "pfc-switch-mismatch"


def as_json(report: Report) -> str:
    chains = []
    for row in chain_rows(report):
        links = {link.name.lower(): _link_fields(link) for link in row.links}
        chains.append({"nic": row.nic, "netdev": row.netdev, "traffic": row.traffic, "links": links})
    switches = list(map(_switch_fields, report.views[RocePorts].all))
    fields = {"coverage": report.outcome.coverage, "chains": chains, "switches": switches}
    return dump(outcome_fields(report.hostname, report.outcome) | fields)


def _switch_fields(port: RocePort) -> dict[str, object]:
    switch = port.switch
    return {
        "nic": str(port.rail),
        "netdev": port.netdev,
        "switch": switch.name,
        "pfc": switch.pfc.or_none(),
        "willing": switch.is_willing,
        "roce_priority": switch.roce_priority,
        "frame_bytes": switch.frame_bytes,
    }


def _link_fields(link: ChainLink) -> dict[str, str | None]:
    return {"value": None if link.state == "unknown" else link.text, "state": link.state, "note": link.note}


def as_text(report: Report, screen: Screen) -> str:
    rows, blocks = chain_rows(report), outcome_blocks(report.outcome, screen)
    if not rows:
        heading = f"{printable(report.hostname)}: no active RoCE rail, so there are no PFC or ECN settings to check."
        return join_blocks([heading, *blocks])
    table = draw_table(
        ("NIC", "interface", *LINKS), ([_who(row), row.netdev, *map(_cell, row.links)] for row in rows), screen
    )
    heading = headline(report.hostname, report.outcome, screen)
    return join_blocks(
        [heading, table, _legend(rows, screen), _switch_table(report, screen) or _silence(report), *blocks]
    )


def _switch_table(report: Report, screen: Screen) -> str:
    rows = [[row.port.netdev, row.port.switch.name or "?", *map(_cell, row.cells)] for row in switch_rows(report)]
    return draw_table(("interface", "switch", *COLUMNS), rows, screen) if rows else ""


def _silence(report: Report) -> str:
    """Say why there is no table of switches, unless the end of the report says it."""
    gaps = [gap for check in report.outcome.checks if check.rule == _SWITCH_RULE for gap in check.unchecked]
    is_said = not gaps or any(_SWITCH_RULE in rules for rules in main_reasons(report.outcome).values())
    return "" if is_said else f"Switch settings: {printable(gaps[0].why)}."


def _who(row: ChainRow) -> str:
    return f"  pid {row.pid}" if row.pid else row.nic


def _cell(link: ChainLink) -> Cell:
    if link.state == "broken":
        return f">{link.text}<", "critical"
    return link.text, "dim" if link.state == "unknown" else ""


def _legend(rows: list[ChainRow], screen: Screen) -> str:
    setters: dict[str, list[str]] = {}
    unknown: dict[str, dict[str, None]] = {}
    for row in rows:
        if (first := row.links[0]).state != "unknown":
            setters.setdefault(f"{first.text}, forced by the NIC" if row.is_class_forced else first.note, []).append(
                row.nic
            )
        for link in (link for link in row.links if link.state == "unknown"):
            unknown.setdefault(link.note, {})[link.name] = None
    lines = [f"Traffic class on {fold(nics)}: {setter}" for setter, nics in setters.items()]
    lines += [f"? {', '.join(names)}: {why}" for why, names in unknown.items()]
    if any(link.state == "broken" for row in rows for link in row.links):
        lines.append("> < marks the wrong setting.")
    return "\n".join(screen.wrap(line[2:], line[:2]) for line in lines)
