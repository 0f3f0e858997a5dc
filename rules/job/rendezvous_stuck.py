from collections.abc import Iterator

from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import Finding, Unchecked
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.progress.meeting_faults import long_wait, own_fault
from hostcheck.rules.views.progress.meetings import Meeting


@rule("job-rendezvous-stuck", scope="job")
def never_meets(meeting: Meeting) -> Iterator[Finding | Unchecked]:
    """A job's launchers or ranks wait for each other at start-up, and will not all arrive.

    The job holds its GPUs and prints nothing until PyTorch gives up, after 10 to 30 minutes. Two faults are flagged
    within a minute: a second host with node rank 0, and an endpoint on this host that nobody serves. After five
    minutes, so are a batch script that lacks `srun`, a store that cannot be reached, and a store that still lacks
    peers. A launcher that has reached its master and only waits is not flagged.

    `hostcheck job` sees all hosts, so it also names a host that never started, launchers whose options disagree, and a
    rank that has not reached `init_process_group`. Of torchrun's command line, only the rendezvous options are read.
    """
    if finding := own_fault(meeting, meeting) or long_wait(meeting, meeting):
        yield finding._replace(confirm_after=0)


@never_meets.also("job")
def apart_in_samples(views: Views) -> Iterator[Finding | Unchecked]:
    from hostcheck.rules.views.sampled import rendezvous  # Only `hostcheck job` needs it.

    yield from rendezvous.judge(views)
