"""Finds out whether a job is using the NICs or GPUs that a probe needs."""

from collections.abc import Iterable

from hostcheck.collectors.names import fold
from hostcheck.collectors.nic.queue_pairs import read_queue_pairs
from hostcheck.collectors.sources.base import Source
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.fabric.rails import Rail
from hostcheck.rules.views.job.jobs import LocalJob
from hostcheck.rules.views.topology.devices import Gpu


def user_of_nics(rails: Iterable[Rail], source: Source, views: Views, must_know: bool = True) -> str | None:
    """Return who uses these rails, in words. With `must_know`, not being able to tell is an answer too."""
    source.renew()
    pairs, devices = read_queue_pairs(source), {rail.device.name for rail in rails}
    if devices and must_know and not pairs.known:
        return f"cannot tell whether a job is using the NICs ({pairs})"
    if used := [pair for pair in pairs.assuming(()) if pair.device in devices]:
        owner = next((f"pid {pair.thread}" for pair in used if pair.thread), "a process")
        return f"{owner} has queue pairs on {fold(pair.device for pair in used)}"
    # A job connects only at its first collective.
    return next((f"the {job} spans hosts" for job in views.known(LocalJob) if job.spans_hosts), None)


def user_of_gpus(gpus: Iterable[Gpu], views: Views) -> str | None:
    """Return the job that uses one of these GPUs, or whose GPUs are not known, in words."""
    wanted = {gpu.number for gpu in gpus}
    for job in views.known(LocalJob):
        if used := [str(gpu) for gpu in job.gpus if gpu.number in wanted]:
            return f"the {job} uses {fold(used)}"
        if not job.gpus:
            return f"the {job} is running"
    return None
