"""Checks a job's log for `nccl-hca-selection`: a NIC that NCCL lists but no connection uses."""

from collections.abc import Iterator

from hostcheck.collectors.names import fold
from hostcheck.rules.catalogue import NotApplicable
from hostcheck.rules.finding import Finding, Unchecked, info
from hostcheck.rules.nccl.hca_selection import leaves_out
from hostcheck.rules.odd_ones import group_by
from hostcheck.rules.views.logs.logged import LINKS, LoggedHost, LoggedJob, together


@leaves_out.also("nccl --log")
def has_an_idle_rail(job: LoggedJob) -> Iterator[Finding | Unchecked]:
    hosts = [host for host in job.hosts if host.transport == "rdma" and host.spans_hosts and host.values(*LINKS)]
    if not hosts:
        raise NotApplicable
    for idle, members in group_by(hosts, _idle_nics).items():
        if idle:
            host = members[0]
            yield info(
                together(members),
                f"NCCL lists {len(host.devices or ())} NICs, but no ring uses {fold(idle)}",
                evidence=filter(None, [host.first("whole-device-list"), host.first(*LINKS)]),
                fix="With NVLink, this is a lost rail: NCCL leaves out a NIC that is under another PCIe root "
                "than the GPUs, and the other hosts then use one fewer too. Nothing is wrong if the GPUs "
                "have no NVLink, or if the NIC is for storage. To see where the NIC is, run this on that "
                "host:",
                commands=["hostcheck run", "hostcheck topo"],
                kind="idle",
            )


def _idle_nics(host: LoggedHost) -> tuple[str, ...]:
    """Return the listed NICs without a connection, if the host has more ranks than NICs in use."""
    lists, line = host.values("whole-device-list"), host.first("whole-device-list")
    # Where NCCL merges a card's ports, the numbers of its connections are not those of the list.
    if len(lists) != 1 or not line or "={" in line.text or "+" in line.text:
        return ()
    names = [port.partition(":")[0] for port in lists[0].split()]
    numbers = [link.partition("/")[2] for link in host.values(*LINKS)]
    used = {int(number) for number in numbers if number}
    # A log of only some ranks says nothing of the other ranks' NICs.
    if not used or max(used) >= len(names) or len(used) >= host.processes or host.processes * 2 <= len(names):
        return ()
    busy = {names[number] for number in used}
    return tuple(dict.fromkeys(name for name in names if name not in busy))
