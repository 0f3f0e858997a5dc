"""What a report says of its host's part in a job, so that `compare` can find the job's other parts."""

from collections.abc import Iterator

from hostcheck.rules.views.job.jobs import Jobs
from hostcheck.rules.views.nccl.software import Software, record


def job_parts(jobs: Jobs, software: Software) -> Iterator[dict[str, str]]:
    """Yield the id, key and library releases of each job that spans hosts."""
    for job in jobs.all:
        if job.spans_hosts and (key := job.as_job(None).key):
            yield {"id": job.id, "key": key, **record(software.of(job), with_host=False)}
