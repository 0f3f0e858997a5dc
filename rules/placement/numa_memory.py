from collections.abc import Iterator

from hostcheck.collectors.fact import require
from hostcheck.collectors.host import Host
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Named, Unchecked, warning
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.topology.devices import Devices

_GIB = 1 << 30
_RESERVED_BYTES = 12 * _GIB  # what firmware and a crash kernel may take from one node


@rule("numa-memory-imbalance", scope="node")
def uneven_memory(host: Host, devices: Devices, policy: Policy) -> Iterator[Finding | Unchecked]:
    """One NUMA node has much less memory than another.

    Usually a DIMM has failed or is missing, so the ranks on that node lose a memory channel. VMs and nodes without CPUs
    (GPU or CXL memory) are not checked.
    """
    devices.require_gpus()
    sizes = {node.number: node.memory_bytes.value for node in host.numa.value.values() if node.cpus.value}
    if len(sizes) < 2 or devices.is_guest.assuming(False):
        raise NotApplicable
    most = max(sizes.values())
    for number, size in sizes.items():
        if size < most * policy.thresholds.numa_memory_share and most - size > _RESERVED_BYTES:
            require(devices.is_guest)
            yield warning(
                Named(f"NUMA node {number}", (f"numa:{number}",)),
                f"has {size / _GIB:.0f} GiB of memory, but the largest node has {most / _GIB:.0f} GiB",
                evidence=[f"{host.numa.origin}/node{n}/meminfo: {each / _GIB:.1f} GiB" for n, each in sizes.items()],
                fix="Look for an empty or disabled DIMM slot:",
                commands=["dmidecode --type 17"],
                affects=[gpu for gpu in devices.gpus if gpu.numa_node == number],
            )
