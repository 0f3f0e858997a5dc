"""Compares runs of nccl-tests with the same test on other hosts, and locates the cause of the slow ones."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from hostcheck.collectors.job_log.log import BenchmarkRow, BenchmarkRun

SLOW_SHARE = 0.7  # healthy like runs are within 12% of each other, and slow ones mostly get under a third
SMALLEST_BYTES = 16 << 20  # below it, latency decides
_MOST_ODD_SHARE = 0.1  # of the runs within islands, and of those between them

Hosts = frozenset[str]


class ComparableRuns(NamedTuple):
    """Runs of one collective, shape and size."""

    example: BenchmarkRun
    size: int
    results: Mapping[Hosts, BenchmarkRow]  # the best of each set of hosts, so that trying other settings is no fault
    usual: float  # GB/s, of the best runs. The median run may itself be slow

    def is_slow(self, hosts: Hosts) -> bool:
        return self.results[hosts].bus_bandwidth < SLOW_SHARE * self.usual

    @property
    def slow(self) -> list[Hosts]:
        return sorted(filter(self.is_slow, self.results), key=lambda hosts: self.results[hosts].bus_bandwidth)

    @property
    def fast(self) -> list[Hosts]:
        return [hosts for hosts in self.results if not self.is_slow(hosts)]


def comparisons(runs: Iterable[BenchmarkRun]) -> Iterator[ComparableRuns]:
    by_shape: dict[object, list[BenchmarkRun]] = {}
    for run in runs:
        if run.is_finished and not run.is_mixed and run.gpus and max(run.largest, default=0) >= SMALLEST_BYTES:
            shape = run.collective, run.columns, tuple(sorted(run.gpus.values())), run.groups, run.model
            by_shape.setdefault(shape, []).append(run)
    for left in by_shape.values():
        while left:
            size = _common_size(left)
            like, left = [run for run in left if size in run.largest], [run for run in left if size not in run.largest]
            ranked = sorted(like, key=lambda run: run.largest[size].bus_bandwidth)
            results = {frozenset(run.gpus): run.largest[size] for run in ranked}
            if len(results) > 1:
                figures = sorted((each.bus_bandwidth for each in results.values()), reverse=True)
                yield ComparableRuns(like[0], size, results, figures[len(figures) // 20])


def _common_size(runs: list[BenchmarkRun]) -> int:
    """Return the message size that most runs have. In a tie, the largest wins."""
    counts = Counter(size for run in runs for size in run.largest if size >= SMALLEST_BYTES)
    return max(counts, key=lambda size: (counts[size], size))


def islands(comparison: ComparableRuns) -> list[Hosts]:
    """Groups of hosts that are fast among themselves and slow with each other, if there are such."""
    island_of: dict[str, Hosts] = {}
    for hosts in comparison.fast:
        if any(not hosts <= island_of.get(host, frozenset()) for host in hosts):
            joined = hosts.union(*(island_of.get(host, ()) for host in hosts))
            island_of |= dict.fromkeys(joined, joined)
    placed = [hosts for hosts in comparison.results if hosts <= island_of.keys()]
    between = [hosts for hosts in placed if len(set(map(island_of.get, hosts))) > 1]
    slow_within = sum(map(comparison.is_slow, placed)) - len(between)
    bridged = {island_of[host] for hosts in between for host in hosts}
    # A few slow runs between fast pairs are just slow pairs.
    if len(between) < max(3, len(bridged)) or slow_within > _MOST_ODD_SHARE * (len(placed) - len(between)):
        return []
    return sorted(bridged, key=sorted)


def slow_hosts(comparison: ComparableRuns, left_out: Iterable[Hosts] = ()) -> list[str]:
    """Find the hosts that are slow in most of their runs, and whose partners are fast elsewhere."""
    slow, fast = set(comparison.slow).difference(left_out), comparison.fast
    fast_runs = Counter(host for hosts in fast for host in hosts)
    named = sorted(host for hosts in slow if len(hosts) == 1 for host in hosts)
    slow = {hosts for hosts in slow if len(hosts) > 1}
    while slow:
        slow_runs = Counter(host for hosts in slow for host in hosts)
        # One such run shows only that the pair is slow: the path between them may be.
        telling: Counter[str] = Counter()
        for hosts in slow:
            for host in hosts:
                if all(fast_runs[other] for other in hosts - {host}):
                    telling[host] += 1
        suspects = [host for host in telling if telling[host] > 1 and slow_runs[host] > fast_runs[host]]
        if not suspects:
            break
        worst = max(sorted(suspects), key=lambda host: slow_runs[host] / (slow_runs[host] + fast_runs[host]))
        named.append(worst)
        slow = {hosts for hosts in slow if worst not in hosts}
    return named
