"""The best-connected few of a host's GPUs."""

import math
from collections.abc import Iterable, Sequence
from itertools import combinations

from hostcheck.rules.views.topology.devices import Devices, Gpu
from hostcheck.rules.views.topology.paths import DISTANCE, Paths
from hostcheck.rules.views.topology.placement import PlacedGpu

_MOST_CANDIDATES = 20_000


def link_count(devices: Devices, one: Gpu, other: Gpu) -> int:
    """NVLinks or xGMI links between two GPUs."""
    link = devices.vendor.peer_links.get((one.number, other.number), "")
    return int(link[2:]) if link[2:].isdecimal() else int(bool(link))


def best_gpus(gpus: Sequence[PlacedGpu], count: int, devices: Devices, paths: Paths) -> Sequence[PlacedGpu]:
    """By the GPUs' own links, then by closeness to working NICs, by NICs of their own, and by PCIe distance."""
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
