"""A row for each faulty part, for the vendor."""

import csv
import io
import re
from collections.abc import Iterator

from hostcheck.fleet.comparison import Comparison
from hostcheck.fleet.verdicts import HostVerdict
from hostcheck.outputs.terminal import printable
from hostcheck.rules.finding import Finding
from hostcheck.rules.views.fleet.hosts import HostReport
from hostcheck.rules.views.fleet.parts import Part, parts_at_fault

_COLUMNS = ("host", "product", "host_serial", "part", *Part._fields[1:], "severity", "scope", "rules", "faults", "fix")
# Where a spreadsheet would see a formula begin. One that is set to another separator cuts cells at that too.
_FORMULA = re.compile(r"""(?:^|(?<=[,;]))(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""")


def render(comparison: Comparison) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_COLUMNS)
    for verdict in comparison.verdicts.values():
        if verdict.report and verdict.faults:
            writer.writerows(map(_inert, row) for row in _rows(verdict.report, verdict))
    return text.getvalue()


def _rows(report: HostReport, verdict: HostVerdict) -> Iterator[list[object]]:
    parts = report.parts
    by_part: dict[Part, list[Finding]] = {}
    for fault in verdict.faults:
        for part in parts_at_fault(fault, parts) or [Part("host")]:
            by_part.setdefault(part, []).append(fault)
    for part, faults in by_part.items():
        columns = zip(*((each.scope or "", each.rule, each.what, _fix(each)) for each in faults), strict=True)
        texts = [" | ".join(dict.fromkeys(column)) for column in columns]
        yield [report.label, report.facts.get("product"), report.serial, *part, faults[0].severity, *texts]


def _fix(fault: Finding) -> str:
    return " ".join(filter(None, (fault.advice, "; ".join(fault.commands))))


def _inert(cell: object) -> str:
    return _FORMULA.sub("'", printable("" if cell is None else str(cell)))
