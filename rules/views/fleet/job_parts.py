"""What a report says of its host's part in a job, so that `compare` can find the job's other parts."""

from collections.abc import Iterator

from hostcheck.rules.views.job.jobs import Jobs
from hostcheck.rules.views.nccl.software import Software, record


def job_parts(jobs: Jobs, software: Software, clique: tuple[str, str] | None) -> Iterator[dict[str, str]]:
    """Yield the id, key, library releases and NVLink clique of each job that spans hosts."""
    place = {"nvlink_domain": clique[0], "nvlink_clique": clique[1]} if clique else {}
    for job in jobs.all:
        if job.spans_hosts and (key := job.as_job(None).key):
            yield {"id": job.id, "key": key, **record(software.of(job), with_host=False), **place}
