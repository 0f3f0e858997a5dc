from collections.abc import Iterator

from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import Finding, Unchecked
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.progress.meeting_faults import long_wait, own_fault
from hostcheck.rules.views.progress.meetings import Meeting


@rule("job-rendezvous-stuck", scope="job")
def never_meets(meeting: Meeting) -> Iterator[Finding | Unchecked]:
    """A job's launchers or ranks wait at start-up for others that will not arrive.

    The job holds its GPUs silently until PyTorch times out, after 10 to 30 minutes. A second host with node rank 0, or
    an endpoint that nobody serves, is flagged within a minute. A missing `srun`, an unreachable store or missing peers
    are flagged after five. A launcher that has reached its master is not flagged.

    `hostcheck job` also finds hosts that never started, conflicting options, and ranks that have not reached
    `init_process_group`. Only torchrun's rendezvous options are read.
    """
    if finding := own_fault(meeting, meeting) or long_wait(meeting, meeting):
        yield finding._replace(confirm_after=0)


@never_meets.also("job")
def apart_in_samples(views: Views) -> Iterator[Finding | Unchecked]:
    from hostcheck.rules.views.sampled import rendezvous  # Only `hostcheck job` needs it.

    yield from rendezvous.judge(views)
