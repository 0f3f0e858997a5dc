from collections.abc import Iterator

from hostcheck.collectors.names import fold
from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import Finding, Named, Unchecked, critical, shell
from hostcheck.rules.views.fabric.probed import NcclRun

_MOST_QUOTED = 4
_FAULTS = {
    "wrong": (
        "the all-reduce gave wrong sums, so a job would train on corrupted data",
        "Take these hosts out of service. To find the host or the feature that corrupts the data, run:",
    ),
    "failed": ("the all-reduce failed, and so would a job", "To find the host or the feature that fails, run:"),
    "hung": ("the all-reduce hung, and so would a job", "To find the host or the feature that hangs, run:"),
}


@rule("nccl-probe-failed", scope="job", commands=("probe --nccl",), explained_by=("nccl-init-failure",))
def probe_failed(run: NcclRun) -> Iterator[Finding | Unchecked]:
    """The all-reduce of `probe --nccl` failed, hung for three minutes, or gave wrong sums.

    A job would do the same. The rules for logs read NCCL's log and often name the cause. `--nccl-log` saves it.
    """
    if run.result == "ok":
        return
    ranks = [rank for rank in run.ranks if rank.result == run.result]
    hosts = tuple(dict.fromkeys(rank.host for rank in ranks))
    evidence = []
    for rank in ranks[:_MOST_QUOTED]:
        stage = "in the all-reduce" if rank.has_started else "while NCCL started"
        why = {"wrong": "got a wrong sum", "hung": f"hung {stage}"}.get(rank.result, rank.why)
        evidence.append(f"rank {rank.rank} on {rank.host}: {why}")
    every_host = dict.fromkeys(rank.host for rank in run.ranks)
    command = shell("hostcheck", "bisect", "--hosts", fold(every_host)) if len(every_host) > 1 else "hostcheck bisect"
    what, fix = _FAULTS[run.result]
    yield critical(Named(fold(hosts), hosts, "host"), what, evidence=evidence, fix=fix, commands=[command])
