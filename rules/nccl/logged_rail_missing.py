"""Checks a job's log for `nccl-hca-selection`: a host on which NCCL found fewer NICs than on the others."""

from collections import Counter
from collections.abc import Iterator

from hostcheck.collectors.names import fold
from hostcheck.rules.catalogue import NotApplicable
from hostcheck.rules.finding import Finding, Unchecked, warning
from hostcheck.rules.nccl.hca_selection import leaves_out
from hostcheck.rules.views.logs.logged import LoggedHost, LoggedJob, together


@leaves_out.also("nccl --log")
def lacks_a_rail(job: LoggedJob) -> Iterator[Finding | Unchecked]:
    compared = [by_devices for hosts in job.hosts_by_job if (by_devices := _by_devices(hosts))]
    if not compared:
        raise NotApplicable
    for by_devices in compared:
        yield from _with_fewer_nics(by_devices)


def _by_devices(hosts: list[LoggedHost]) -> dict[tuple[str, ...], list[LoggedHost]]:
    """Group one job's hosts by their NICs. The result is empty unless two hosts list theirs."""
    # A torn list lacks devices. So does a host with fewer ranks, if each rank has its own list.
    by_devices: dict[tuple[str, ...], list[LoggedHost]] = {}
    for host in hosts:
        if host.devices and host.spans_hosts is not False and len(host.values("whole-device-list")) == 1:
            by_devices.setdefault(host.devices, []).append(host)
    return by_devices if sum(map(len, by_devices.values())) > 1 else {}


def _with_fewer_nics(by_devices: dict[tuple[str, ...], list[LoggedHost]]) -> Iterator[Finding]:
    counts = Counter(len(devices) for devices, hosts in by_devices.items() for _ in hosts)
    # If equally many hosts have 9 NICs and 8, the ninth is more likely an extra NIC.
    usual_count = max(counts, key=lambda count: (counts[count], count % 2 == 0, count))
    usual = max((each for each in by_devices if len(each) == usual_count), key=lambda each: len(by_devices[each]))
    for devices, hosts in by_devices.items():
        if len(devices) < usual_count:
            own = f"lacks {fold(set(usual) - set(devices))}" if set(devices) < set(usual) else f"has {fold(devices)}"
            contrast = f"it {own}, where {together(by_devices[usual])} use {fold(usual)}"
            listed = hosts[0].setting("NCCL_IB_HCA")
            unopened = hosts[0].first("unopened")
            yield warning(
                together(hosts),
                f"NCCL uses {len(devices)} NICs here and {usual_count} on the other hosts, which slows the whole job",
                evidence=filter(
                    None, [contrast, hosts[0].first("whole-device-list"), unopened or (listed and listed[1])]
                ),
                fix=f"{_why_left_out(hosts[0])} Run this on that host, in the job's environment:",
                commands=["hostcheck run", "hostcheck nccl"],
                scope="node",
                kind="left-out",
            )


def _why_left_out(host: LoggedHost) -> str:
    if host.first("unopened"):
        return "NCCL could not open that device. Give the job access to its node in /dev/infiniband."
    if host.setting("NCCL_IB_HCA"):
        return "NCCL skips a port that is down, or that NCCL_IB_HCA leaves out."
    return "NCCL skips a port that is down, or a device that the job cannot see."
