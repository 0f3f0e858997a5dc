from collections.abc import Iterator

from hostcheck.collectors.job_log.log import Log
from hostcheck.collectors.job_log.signatures import BY_NAME
from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import HOST, Finding, Named, Unchecked, critical, info
from hostcheck.rules.signature_findings import MOST_QUOTED, finding_about_peer, reported_signatures
from hostcheck.rules.views.logs.attempts import Attempts
from hostcheck.rules.views.logs.logged import LoggedHost, LoggedJob, together


@rule("nccl-init-failure", scope="job", commands=("nccl --log",))
def failed(job: LoggedJob, log: Log, attempts: Attempts) -> Iterator[Finding | Unchecked]:
    """A job's log shows a fatal NCCL error, at start-up or later.

    Common errors get their own advice, such as mixed transports or link layers, a wrong GID, low memlock, an
    unreachable peer, a small `/dev/shm` or two ranks on one GPU. If most hosts' errors point at one peer, the finding
    names it, unless `job-failed` has that peer's error.

    Warnings that NCCL survives, such as a plugin that declines, are not flagged. An unknown warning is a note and makes
    the result partial. It is an alarm if the error reached the application. PyTorch's `Last error:` counts as NCCL's
    warning.
    """
    yield from (Unchecked((), file, why) for file, why in log.unread.items())
    if attempts.has_own_error or any(signature.is_fatal for signature in reported_signatures(job, attempts)):
        return
    about_peer = finding_about_peer(BY_NAME["closed"], job)
    if hosts := [host for host in job.everyone if host.first("error")]:
        yield about_peer or _unexplained(hosts, job, log)
    elif about_peer and not _may_close_by_right(log):
        yield about_peer._replace(severity="warning")  # no line shows that the job failed
    elif warned := [host for host in job.everyone if host.first("warning")]:
        yield _unknown_warning(warned)


def _unknown_warning(hosts: list[LoggedHost]) -> Finding:
    lines = sorted(filter(None, (host.first("warning") for host in hosts)))
    return info(
        together(hosts),
        "NCCL printed a warning that hostcheck does not know",
        evidence=lines[:MOST_QUOTED],
        fix="If the job continued, NCCL worked without the part that failed. If it stopped, this line is the "
        "likely cause.",
        kind="warning",
    )


def _may_close_by_right(log: Log) -> bool:
    """True if a host may have closed its connections normally, because it finished or timed out first."""
    return any(run.is_finished for run in log.runs) or any(each.has_hung for each in log.attempts.values())


def _unexplained(hosts: list[LoggedHost], job: LoggedJob, log: Log) -> Finding:
    """Return the finding for an error that reached the application after no fatal warning that is known."""
    subject = together(hosts)
    signature = BY_NAME["gpu-call" if any(host.first("gpu-refusal") for host in hosts) else "error"]
    errors = sorted(filter(None, (host.first("error") for host in hosts)))
    warnings = sorted(filter(None, (host.first("gpu-refusal", "warning", "closed") for host in job.everyone)))
    evidence: list[object] = [*errors[:MOST_QUOTED], *warnings[:MOST_QUOTED]]
    if stopped := [run for run in log.runs if run.failure]:
        shared = set(stopped[0].gpus).intersection(*(run.gpus for run in stopped))
        evidence.append(f"{len(stopped)} of {len(log.runs)} runs of nccl-tests stopped")
        if len(shared) == 1 and len({frozenset(run.gpus) for run in stopped}) > 2:
            subject = Named(min(shared), tuple(shared), "host")
            evidence.append(f"{subject} is the only host in all of those runs")
        elif not subject.ids:
            subject = HOST
    fix = signature.fix
    if signature.name == "error" and any(host.first("warning") for host in job.everyone):
        fix = "The quoted warning is NCCL's own reason. Run `hostcheck run` and `hostcheck nccl` on its host."
    elif signature.name == "error" and (warnings or "remote process" in errors[0].text):
        fix = "A peer ended, or cannot be reached. Look for an earlier error in the logs of the other ranks."
        subject = subject if stopped else HOST  # These hosts only noticed it.
    commands = filter(None, [signature.command])
    return critical(subject, signature.meaning, evidence=evidence, fix=fix, commands=commands, kind="error")
