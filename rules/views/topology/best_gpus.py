"""The best-connected few of a host's GPUs."""

import math
from collections.abc import Iterable, Sequence
from itertools import combinations

from hostcheck.rules.finding import Finding
from hostcheck.rules.views.topology.devices import Devices, Gpu
from hostcheck.rules.views.topology.paths import DISTANCE, Paths
from hostcheck.rules.views.topology.placement import PlacedGpu

_MOST_CANDIDATES = 20_000


def link_count(devices: Devices, one: Gpu, other: Gpu) -> int:
    """NVLinks or xGMI links between two GPUs."""
    link = devices.vendor.peer_links.get((one.number, other.number), "")
    return int(link[2:]) if link[2:].isdecimal() else int(bool(link))


def faults_of(placed: PlacedGpu, findings: Iterable[Finding]) -> list[Finding]:
    """Return the alarms about a GPU or its NIC. A job's alarms are left out, because they end with the job."""
    names = {*placed.ids, *(placed.nic.ids if placed.nic else ())}
    return [each for each in findings if each.is_alarm and each.scope != "job" and not names.isdisjoint(each.subjects)]


def best_gpus(
    gpus: Sequence[PlacedGpu], count: int, devices: Devices, paths: Paths, findings: Sequence[Finding] = ()
) -> Sequence[PlacedGpu]:
    """Choose GPUs: by fewest faults, then by GPU links, distance to working NICs, unshared NICs and PCIe distance."""
    faults = {each.gpu.number: faults_of(each, findings) for each in gpus}

    def harm(placed: PlacedGpu) -> tuple[bool, bool, int]:
        """A GPU that is broken itself is worse than one whose NIC is."""
        critical = [each for each in faults[placed.gpu.number] if each.severity == "critical"]
        is_broken = any(placed.ids[0] in fault.at_fault("device") for fault in critical)
        return is_broken, bool(critical), len(faults[placed.gpu.number])

    harms = {each.gpu.number: harm(each) for each in gpus}
    most_harm = sorted(harms.values())[count - 1]
    gpus = [each for each in gpus if harms[each.gpu.number] <= most_harm]
    pairs = {
        (a.gpu.number, b.gpu.number): (
            link_count(devices, a.gpu, b.gpu),
            DISTANCE[paths.between(a.gpu, b.gpu).assuming("SYS")],
        )
        for a, b in combinations(gpus, 2)
    }

    def worth(group: Sequence[PlacedGpu]) -> tuple[int, ...]:
        within = [pairs[a.gpu.number, b.gpu.number] for a, b in combinations(group, 2)]
        working = [each for each in group if each.nic and each.nic.is_cabled]
        return (
            sum(harms[each.gpu.number] < most_harm for each in group),
            sum(links for links, _ in within),
            len(working),
            -sum(DISTANCE[each.path.assuming("SYS")] for each in working),
            len({str(each.nic) for each in working}),
            -sum(distance for _, distance in within),
        )

    candidates: Iterable[Sequence[PlacedGpu]] = combinations(gpus, count)
    if math.comb(len(gpus), count) > _MOST_CANDIDATES:  # then neighbours, which are numbered in bus order
        candidates = (gpus[start : start + count] for start in range(len(gpus) - count + 1))
    return max(candidates, key=worth)
