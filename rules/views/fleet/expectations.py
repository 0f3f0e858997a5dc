"""Checks a gathered report against the config's [expect], which its host may not have had."""

from collections.abc import Iterator

from hostcheck.rules.finding import Finding, Named, critical, warning
from hostcheck.rules.policy import Policy
from hostcheck.rules.steps import REBOOT
from hostcheck.rules.views.fleet.hosts import HostReport


def shortfalls(report: HostReport, policy: Policy) -> Iterator[Finding]:
    """Report unmet expectations in the words of `run`, except those that the host has reported itself."""
    if policy.expected_gpus is policy.expected_fabric_nics is policy.expected_gbps is None:
        return
    alarms = [each for each in report.findings if each.is_alarm]
    for noun, key, subject, expected in (
        ("GPUs", "gpus", "gpus", policy.expected_gpus),
        ("fabric NICs", "nics", "fabric-nics", policy.expected_fabric_nics),
    ):
        count = report.facts.get(key)
        is_short = isinstance(count, str) and count.isdecimal() and len(count) < 9 and int(count) < (expected or 0)
        if is_short and not any(each.rule == "device-missing" and subject in each.subjects for each in alarms):
            yield critical(
                Named("", (subject,)),
                f"the host has {count} {noun}, and the config expects {expected}",
                evidence=[f"its report lists {count}"],
                fix="Compare with a host of the same kind to find the missing PCI address, then power-cycle the host.",
                steps=[REBOOT],
                kind="expected",
                scope="node",
            )._replace(rule="device-missing")
    blamed = {
        name for each in alarms if each.rule in ("rdma-rate-degraded", "rdma-port-down") for name in each.subjects
    }
    for rail, gbps in report.rail_gbps.items():
        if gbps < (policy.expected_gbps or 0) and (nic := rail.partition(":")[0]) not in blamed:
            yield warning(
                Named(rail, (nic, *(part.bdf for part in report.parts if part.name == nic and part.bdf))),
                f"the link runs at {gbps:g} Gb/s, and the config expects {policy.expected_gbps:g}",
                evidence=[f"its report lists {gbps:g} Gb/s"],
                fix="Reseat or replace the cable and optics, and check the speed set on its switch port.",
                scope="node",
            )._replace(rule="rdma-rate-degraded")
