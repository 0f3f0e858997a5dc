from collections.abc import Iterator

from hostcheck.collectors.job_log.log import BenchmarkRun, Log
from hostcheck.collectors.names import fold
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import HOST, Finding, Named, Unchecked, critical

_MOST_QUOTED = 4


@rule("nccl-test-failed", scope="job", commands=("nccl --log",))
def wrong_or_stopped(log: Log) -> Iterator[Finding | Unchecked]:
    """nccl-tests or rccl-tests got wrong results, timed out, or could not use a GPU.

    Wrong results mean that data is corrupted, which a training job would not notice. A host is named only if it ran
    alone, or if it alone is in all failed runs and passed none.

    NCCL's own errors belong to `nccl-init-failure`. A run that ends without a result is not checked.
    """
    if not log.runs:
        raise NotApplicable
    if wrong := [run for run in log.runs if run.wrong]:
        lines = [line for run in wrong for line in run.wrong]
        hosts = {host for run in wrong for host in run.gpus}
        yield critical(
            _common_host(wrong, log.runs),
            "nccl-tests got wrong results: a collective corrupted data",
            evidence=[*lines[:_MOST_QUOTED], *([f"it ran on {fold(hosts)}"] if hosts else [])],
            fix="Do not train on these hosts until you find the cause. Run the test on each host alone, then in "
            "pairs, then with NCCL_NET_GDR_LEVEL=LOC to rule out GPUDirect. Also run this on each host:",
            commands=["hostcheck run"],
            kind="wrong-results",
        )
    if stopped := [run.failure for run in log.runs if run.failure and "Test NCCL" not in run.failure.text]:
        yield critical(
            HOST,
            "nccl-tests stopped before its end",
            evidence=stopped[:_MOST_QUOTED],
            fix="After a CUDA or HIP failure, check that the host has as many free GPUs as the test asks for. "
            "After a timeout, run again with NCCL_DEBUG=INFO. Also run this on each host:",
            commands=["hostcheck run"],
            kind="stopped",
        )
    for run in log.runs:
        if not (run.is_finished or run.wrong or stopped):
            yield Unchecked((), f"{run.line.file}:{run.line.number}", "a run of nccl-tests ends without its result")
            break


def _common_host(wrong: list[BenchmarkRun], runs: list[BenchmarkRun]) -> Named:
    if all(len(run.gpus) == 1 for run in wrong):
        hosts = tuple(dict.fromkeys(host for run in wrong for host in run.gpus))
        return Named(fold(hosts), hosts, "host")
    shared = set(wrong[0].gpus).intersection(*(run.gpus for run in wrong))
    shared.difference_update(*(run.gpus for run in runs if run.is_finished and not run.wrong))
    return Named(fold(shared), tuple(shared), "host") if len(shared) == 1 and len(wrong) > 1 else HOST
