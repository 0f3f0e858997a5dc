"""One reading of a host, kept for a later run to measure from."""

from hostcheck.collectors.host import Host
from hostcheck.collectors.job.ranks import RankProcess
from hostcheck.rules.history import Sample
from hostcheck.rules.views.fabric.counter_growth import all_readings
from hostcheck.rules.views.fabric.margin import error_counts
from hostcheck.rules.views.topology.gpu_health import clock_counts

TCP_BYTES, WRITTEN_BYTES, RAN, QUEUED = "tcp_bytes", "written_bytes", "ran_ns", "queued_ns"


def owner_of(rank: RankProcess) -> str:
    """Return a key for a process that stays unique when its pid is reused."""
    return f"pid {rank.pid} since {rank.activity.started:.2f}"


def rank_counts(host: Host, rank: RankProcess) -> dict[str, int]:
    """Return those of a rank's counters that could be read."""
    counts = {}
    if (connections := host.sockets.connections.get(rank.pid)) is not None and connections.known:
        counts[TCP_BYTES] = sum(each.moved for each in connections.value)
    if work := host.work.get(rank.pid):
        if work.written.known:
            counts[WRITTEN_BYTES] = work.written.value
        if work.scheduled.known:
            counts[RAN], counts[QUEUED] = work.scheduled.value
    return counts


def sample_of(host: Host) -> Sample | None:
    """This reading, as a later run's baseline."""
    if not host.clock.boot_id.known or not host.clock.uptime.known:
        return None
    counts = {}
    for owner, readings in all_readings(host):
        counts[owner] = {name: fact.value for name, fact in readings.items() if fact.known}
    counts |= clock_counts(host)
    counts |= error_counts(host)
    for rank in host.processes.ranks:
        counts[owner_of(rank)] = rank_counts(host, rank)
    return Sample(
        host.clock.boot_id.value, host.clock.uptime.value, {owner: found for owner, found in counts.items() if found}
    )
