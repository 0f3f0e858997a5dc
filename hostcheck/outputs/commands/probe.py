"""The measured bandwidth of each rail."""

from hostcheck.checking import Report
from hostcheck.collectors.names import fold
from hostcheck.outputs.report.json import dump, report_fields
from hostcheck.outputs.report.text import headline, join_blocks, outcome_blocks
from hostcheck.outputs.terminal import Screen, printable
from hostcheck.rules.views.fabric.measured import Measurement, Measurements


def render_text(report: Report, screen: Screen) -> str:
    measurements = report.views[Measurements]
    way = f"to {measurements.peer}" if measurements.peer else "in loopback, which does not test the cable or switch"
    width = max(len(str(each)) for each in measurements.all)
    lines = [headline(report.hostname, report.outcome, screen), screen.wrap(f"RDMA writes {way}:")]
    lines += [printable(f"  {each!s:{width}}  {_result(each)}") for each in measurements.all]
    noted: dict[str, list[str]] = {}
    for each in measurements.all:
        if each.note and each.gbps:
            noted.setdefault(each.note, []).append(str(each))
    lines += [screen.wrap(f"{fold(rails)} used host memory: {note}.") for note, rails in noted.items()]
    return join_blocks(["\n".join(lines), *outcome_blocks(report.outcome, screen)])


def _result(measured: Measurement) -> str:
    if measured.gbps is None:
        return "no connection" if measured.is_unreachable else "not measured"
    share = "" if measured.share is None else f"  {measured.share:6.1%} of {measured.rail.gbps.value:g}"
    far = measured.far_end
    other_name = f", to {far.rail}" if far and far.rail != str(measured) else ""
    return f"{measured.gbps:6.2f} Gb/s{share}  {measured.memory} memory{other_name}"


def render_json(report: Report) -> str:
    measurements = report.views[Measurements]
    rails = [
        {
            "rail": str(each),
            "peer_rail": each.far_end and each.far_end.rail,
            "gbps": each.gbps,
            "line_gbps": each.rail.gbps.or_none(),
            "share": each.share and round(each.share, 4),
            "memory": each.memory or None,
            "note": each.note or None,
            "failure": each.failure or None,
            "command": each.command or None,
        }
        for each in measurements.all
    ]
    return dump(report_fields(report) | {"probe": {"peer": measurements.peer, "rails": rails}})
