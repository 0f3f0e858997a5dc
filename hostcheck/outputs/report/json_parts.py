"""What a report holds for those who repair the host, and for showing it again."""

from typing import Any

from hostcheck.checking import Report
from hostcheck.collectors.machine.serials import CHASSIS
from hostcheck.outputs.report.text import ceiling_of, overview
from hostcheck.rules.views.fabric.rails import Rails
from hostcheck.rules.views.fleet.parts import parts_of_host


def repair_fields(report: Report) -> dict[str, Any]:
    views, ceiling = report.views, ceiling_of(report)

    def parts() -> list[dict[str, str]]:
        found = []
        for part in parts_of_host(views, report.serials):
            found.append({name: value for name, value in part._asdict().items() if value})
        return found

    def rates() -> dict[str, float]:
        found = {}
        for rail in views[Rails].active:
            if all(leg.is_up.or_none() for leg in rail.legs) and rail.gbps.known:
                found[str(rail)] = rail.gbps.value
        return found

    return {
        "overview": overview(report),
        "ceiling": ceiling and ceiling._asdict(),
        "serial": report.serials.get(CHASSIS),
        "parts": views.attempt("the report's parts", parts),
        "rail_gbps": views.attempt("the report's rates", rates),
    }
