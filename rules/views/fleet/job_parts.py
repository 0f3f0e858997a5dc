"""What a report says of its host's part in a job, so that `compare` can find the job's other parts."""

from collections.abc import Iterator

from hostcheck.rules.views.job.jobs import Job, Jobs
from hostcheck.rules.views.nccl.software import Software, record

_OWN_ADDRESSES = ("localhost", "127.", "::1", "0.0.0.0")


def job_parts(jobs: Jobs, software: Software) -> Iterator[dict[str, str]]:
    for job in jobs.all:
        if job.spans_hosts and (key := _key(job)):
            yield {"id": job.id, "key": key, **record(software.of(job), with_host=False)}


def _key(job: Job) -> str | None:
    """The same on each of its hosts. A pod's name is not, so there it is a digest of where the ranks meet."""
    import zlib

    if job.id.startswith("slurm:"):
        return job.id
    variables = job.ranks[0].variables
    address = variables.get("MASTER_ADDR", "")
    if address and not address.startswith(_OWN_ADDRESSES):
        place = f"{address}:{variables.get('MASTER_PORT', '')}"
    elif not (place := variables.get("PMIX_NAMESPACE", "")):
        return None
    namespace = job.id.partition("/")[0] if job.id.startswith("pod:") else ""
    return f"meeting:{zlib.crc32(f'{namespace} {place}'.encode(errors='replace')):08x}"
