"""Runs the GPU vendors' rules on a host that is given as files."""

from hostcheck.collectors.fact import Cause
from hostcheck.collectors.host import collect
from hostcheck.rules.engine import evaluate
from hostcheck.rules.gpu import driver_unresponsive, errors, fabric_not_ready, link_degraded
from hostcheck.rules.history import History
from hostcheck.rules.inputs import Views
from hostcheck.rules.policy import Policy
from tests.gpu_texts import address, capture

RULES = (
    link_degraded.fewer_links,
    fabric_not_ready.fabric_not_ready,
    driver_unresponsive.tool_fails,
    errors.nvidia_errors,
)
NVIDIA_GPU, NVSWITCH = ("0x030200", "0x10de", "0x2330"), ("0x068000", "0x10de", "0x22a3")
MI300X, MI210 = ("0x120000", "0x1002", "0x74a1"), ("0x038000", "0x1002", "0x740f")


def on_bus(kind, numbers):
    return {
        f"/sys/bus/pci/devices/{address(number)}/{name}": value
        for number in numbers
        for name, value in zip(("class", "vendor", "device"), kind, strict=True)
    }


def outcome(files, acknowledged=-1):
    views = Views(
        collect(capture({"/proc/cpuinfo": "flags: fpu\n"} | files)), Policy(), History(acknowledged={"": acknowledged})
    )
    found = evaluate(RULES, "run", views)
    assert not [gap for check in found.checks for gap in check.unchecked if gap.why == Cause.BUG.value]
    return found


def said(files, **options):
    return [f"{finding.severity} {finding.summary}" for finding in outcome(files, **options).findings]


def result(rule_id, files):
    return next(check.result for check in outcome(files).checks if check.rule == rule_id)
