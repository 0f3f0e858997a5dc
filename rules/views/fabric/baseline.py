"""One reading of a host, kept for a later run to measure from."""

from hostcheck.collectors.host import Host
from hostcheck.rules.history import Sample
from hostcheck.rules.views.fabric.counter_growth import all_readings


def sample_of(host: Host) -> Sample | None:
    """This reading, as a later run's baseline."""
    if not host.clock.boot_id.known or not host.clock.uptime.known:
        return None
    counts = {
        owner: {name: fact.value for name, fact in readings.items() if fact.known}
        for owner, readings in all_readings(host)
    }
    return Sample(
        host.clock.boot_id.value, host.clock.uptime.value, {owner: found for owner, found in counts.items() if found}
    )
