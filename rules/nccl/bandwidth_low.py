import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from hostcheck.collectors.job_log.log import BenchmarkRun, Log
from hostcheck.collectors.names import counted, fold, natural
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import HOST, Finding, Named, Unchecked, info, shell, warning
from hostcheck.rules.views.fabric.probed import NcclRun
from hostcheck.rules.views.fabric.reference_host import ReferenceHost, gpu_limit, rails_limit
from hostcheck.rules.views.logs.logged import LoggedJob

if TYPE_CHECKING:
    from hostcheck.rules.views.logs.sweep import ComparableRuns, Hosts

LEAST_SHARE_OF_RAILS = 0.65  # healthy rings get 80% to 97%
_FILL_THE_RAILS = ("all_reduce", "all_gather", "reduce_scatter")
_LEAST_BYTES, _LEAST_BYTES_PER_RANK = 10**9, 8 << 20
_ON_NVLINK_RACKS = r"GB[23]00"
_MOST_QUOTED = 4


@rule("nccl-bandwidth-low", scope="network", commands=("nccl --log",))
def below_like_runs(log: Log, reference: ReferenceHost) -> Iterator[Finding | Unchecked]:
    """A run of nccl-tests is much slower than the same test on other hosts, or than the rails allow.

    A run is slow below 70% of the best run with the same collective, data type, size, GPU model and host and GPU
    counts. A host is named only if most of its runs are slow and its partners are fast elsewhere. Otherwise the finding
    names groups or pairs of hosts.

    With `--from` or `probe --nccl`, the peak must reach 65% of the rails' rate. That is checked only for all-reduce,
    all-gather and reduce-scatter of 1 GB or more, between hosts with NVLink or xGMI.
    """
    if not log.runs:
        raise NotApplicable
    from hostcheck.rules.views.logs.sweep import comparisons, islands, slow_hosts  # every command loads this module

    compared = list(comparisons(log.runs))
    if unread := next((run for run in log.runs if run.is_finished and not run.peak), None):
        why = "the result table of nccl-tests could not be read. Give the whole table, with no wrapped lines"
        yield Unchecked((), f"{unread.line.file}:{unread.line.number}", why)
    elif not compared and reference.rail_gbps is None:
        yield Unchecked(
            (),
            log.runs[0].line.file,
            "there is nothing to compare with. Give the same test's runs on other hosts, or one of the hosts with "
            "--from",
        )
    by_host: dict[str, list[str]] = {}
    unexplained: list[tuple[ComparableRuns, Hosts]] = []
    for comparison in compared:
        groups = islands(comparison)
        placed = frozenset().union(*groups)
        between = {hosts for hosts in comparison.slow if hosts <= placed and not any(map(hosts.issubset, groups))}
        if groups:
            yield _islands(comparison, groups, between)
        for host in slow_hosts(comparison, between):
            by_host.setdefault(host, []).extend(_of_host(comparison, host))
        unexplained += [(comparison, hosts) for hosts in comparison.slow if hosts not in between]
    for host, evidence in by_host.items():
        yield warning(
            Named(host, (host,), "host"),
            "nccl-tests is slow with this host, and the same test is fast without it",
            evidence=evidence[: 2 * _MOST_QUOTED],
            fix="Check its rails, PCIe links and GPUs. On that host:",
            commands=["hostcheck run"],
            scope="node",
        )
    if pairs := [(comparison, hosts) for comparison, hosts in unexplained if hosts.isdisjoint(by_host)]:
        yield _pairs(pairs)


def _test(comparison: "ComparableRuns") -> str:
    run = comparison.example
    return f"{run.collective or 'the test'} on {sum(run.gpus.values())} GPUs"


def _result(comparison: "ComparableRuns", hosts: "Hosts") -> str:
    usual = f"{_test(comparison)}, where the best runs reach {comparison.usual:g}"
    return f"{fold(hosts)} in {usual}: {comparison.results[hosts].line}"


def _of_host(comparison: "ComparableRuns", host: str) -> list[str]:
    slow = [hosts for hosts in comparison.slow if host in hosts]
    count = sum(host in hosts for hosts in comparison.results)
    return [f"slow in {len(slow)} of its {count} runs of {_test(comparison)}", _result(comparison, slow[0])]


def _islands(comparison: "ComparableRuns", groups: list["Hosts"], between: set["Hosts"]) -> Finding:
    slowest = next(hosts for hosts in comparison.slow if hosts in between)
    is_built_so = re.search(_ON_NVLINK_RACKS, comparison.example.model)
    return (info if is_built_so else warning)(
        HOST,
        f"the hosts form {len(groups)} islands: {_test(comparison)} is fast within each, and slow between them",
        evidence=[*(f"island: {fold(group)}" for group in groups), _result(comparison, slowest)],
        fix="If each island is one NVLink rack, this is expected."
        if is_built_so
        else "Check the switches and links between the islands, and that every rail is cabled the same way in all of "
        "them. Until then, keep a job within one island.",
        kind="islands",
    )


def _pairs(slow: list[tuple["ComparableRuns", "Hosts"]]) -> Finding:
    """Return the finding for slow pairs of hosts. It blames no host, because either one may be healthy."""
    first = {hosts: comparison for comparison, hosts in reversed(slow)}
    names = sorted(("+".join(sorted(hosts, key=natural)) for hosts in first), key=natural)
    kind = "pair" if all(len(hosts) == 2 for hosts in first) else "set"
    in_order = list(dict.fromkeys(hosts for _, hosts in slow))
    evidence = [_result(first[hosts], hosts) for hosts in in_order[:_MOST_QUOTED]]
    if len(names) > _MOST_QUOTED:
        evidence.append(f"all of them: {', '.join(names)}")
    return warning(
        Named("", tuple(names), "host"),
        f"nccl-tests is slow on {counted(len(names), kind)} of hosts, and no single host explains it",
        evidence=evidence,
        fix="Run each of these hosts with other partners. If it is fast with those, check the switches and routes "
        "between the slow ones; `hostcheck probe --peer` measures each rail.",
        kind="pairs",
    )


@below_like_runs.also()
def below_own_minimum(log: Log) -> Iterator[Finding | Unchecked]:
    if not (lines := [run.below_minimum for run in log.runs if run.below_minimum]):
        raise NotApplicable
    yield warning(
        HOST,
        "nccl-tests missed the average bandwidth that NCCL_TESTS_MIN_BW asks for",
        evidence=lines[:_MOST_QUOTED],
        fix="The average covers all message sizes, so check that the minimum suits them. Then run this on each host:",
        commands=["hostcheck run"],
        kind="own-minimum",
    )


@below_like_runs.also()
def below_the_rails(log: Log, reference: ReferenceHost) -> Iterator[Finding | Unchecked]:
    if reference.rail_gbps is None:
        raise NotApplicable
    rates, origin = reference.rail_gbps.value, reference.rail_gbps.origin
    best: dict[object, tuple[float, BenchmarkRun]] = {}
    for run in log.runs:
        if run.peak and not _unfair(run):
            key = run.collective, frozenset(run.gpus.items())
            if key not in best or run.peak.bus_bandwidth > best[key][0]:
                best[key] = run.peak.bus_bandwidth, run
    if not best:
        why = _unfair(log.runs[0]) if log.runs else "the log has no run of nccl-tests"
        yield Unchecked((), origin, f"this run cannot test the rails: {why}")
    slow = []
    for peak, run in best.values():
        limit = rails_limit(rates, min(run.gpus.values()), reference.gpus, gpu_limit(run.model))
        if run.peak and peak < LEAST_SHARE_OF_RAILS * limit:
            slow.append(
                f"{run.collective} on {fold(run.gpus)} got {peak / limit:.0%} of {limit:g} GB/s: {run.peak.line}"
            )
        elif peak > limit:
            why = "the peak is above the rails' rate, so it can hide a slow rail. Measure again with NCCL_ALGO=Ring"
            yield Unchecked((), origin, why)
    if slow:
        yield warning(
            HOST,
            "the peak bus bandwidth is far below what the rails allow",
            evidence=[*slow[:_MOST_QUOTED], f"{origin} has {len(rates)} active rails, of {sum(rates):g} Gb/s in all"],
            fix="One slow host or rail slows the whole ring. Run the test on pairs of hosts to find it, and run "
            "this on each host:",
            commands=["hostcheck run", "hostcheck nccl"],
            kind="rails",
        )


def _unfair(run: BenchmarkRun) -> str | None:
    """Return why a run may not fill the rails even if they are healthy, or nothing."""
    least = max(_LEAST_BYTES, _LEAST_BYTES_PER_RANK * sum(run.gpus.values()))
    reasons = {
        "the run did not finish": not run.is_finished or run.is_mixed,
        "the log does not show that the run crossed the network": len(run.gpus) < 2,
        "only all-reduce, all-gather and reduce-scatter fill the rails": run.collective not in _FILL_THE_RAILS,
        "the run is split into groups": run.groups > 1,
        f"filling the rails takes messages of {least / 1000000000.0:.0f} GB or more": max(run.largest, default=0)
        < least,
        "the links between GPUs of this model may be the limit": gpu_limit(run.model) is None,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


@below_like_runs.also("probe --nccl")
def probe_below_the_rails(run: NcclRun, job: LoggedJob) -> Iterator[Finding | Unchecked]:
    if run.busbw is None or run.ceiling is None or job.transport in ("socket", "mixed"):
        raise NotApplicable
    if run.busbw >= LEAST_SHARE_OF_RAILS * run.ceiling:
        return
    size, hosts = run.ranks[0].bytes, tuple(dict.fromkeys(rank.host for rank in run.ranks))
    if not run.can_fill_rails:
        yield Unchecked((), "the all-reduce", "the links between GPUs of this model may be the limit")
    elif size >= _LEAST_BYTES and size < _LEAST_BYTES_PER_RANK * len(run.ranks):
        yield Unchecked((), "the all-reduce", "its message is too small to fill the rails of so many GPUs")
    else:
        yield warning(
            HOST,
            "the bus bandwidth of the all-reduce is far below what the rails allow",
            evidence=[f"{run.busbw:.3g} of {run.ceiling:.4g} GB/s, with {size >> 20} MiB on {len(run.ranks)} GPUs"],
            fix="One slow host or rail slows the whole ring. To find it, run:",
            commands=[shell("hostcheck", "probe", "--hosts", fold(hosts))],
        )
