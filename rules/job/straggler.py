from collections.abc import Iterator

from hostcheck.collectors.job_log.log import Log
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.logs.logged import LoggedJob


@rule("job-straggler", scope="job", commands=("nccl --log",))
def late_in_dumps(log: Log, job: LoggedJob) -> Iterator[Finding | Unchecked]:
    """One rank is late at every step, so the whole job runs at its speed.

    `hostcheck job` samples the stacks twice a second. A straggler waits at most a third as often as the others, which
    must lose a quarter of their time. The difference must be too large for chance, so a longer `--sample` finds milder
    cases. If over a quarter of the ranks seldom wait, as in a pipeline, they are named only if they share a host. A
    rank that is slow in the backward pass looks like one that waits there.

    In flight-recorder dumps, the rank must be late in three quarters of eight or more calls, by 20 ms and a tenth of a
    step. Ranks that it delays in other groups are not named. A host that is always late is a note, because its clock
    may be wrong.
    """
    if not log.dumps.recordings:
        raise NotApplicable
    from hostcheck.rules.views.dumps import lateness  # Every command loads this module.
    from hostcheck.rules.views.logs.dumped import as_finding, hosts_of_ranks

    if not lateness.comparable_groups(log.dumps.recordings):
        raise NotApplicable
    hosts = hosts_of_ranks(log, job)
    if diagnosis := lateness.diagnose(log.dumps.recordings, hosts):
        yield as_finding(diagnosis, hosts)


@late_in_dumps.also("job")
def late_in_samples(views: Views) -> Iterator[Finding | Unchecked]:
    from hostcheck.rules.views.sampled import straggler  # Only `hostcheck job` needs it.

    yield from straggler.judge(views)
