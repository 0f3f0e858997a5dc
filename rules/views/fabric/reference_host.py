"""The host whose rails a benchmark is held against."""

from typing import NamedTuple

from hostcheck.collectors.fact import Fact, Known, Unknown, Unseen
from hostcheck.rules.inputs import Views, view
from hostcheck.rules.views.fabric.rails import Rails
from hostcheck.rules.views.topology.devices import Devices


class ReferenceHost(NamedTuple):
    """The host that `nccl --log` was given with `--from`."""

    rail_gbps: Fact[tuple[float, ...]] | None  # of each active rail. None if no host was given
    gpus: int | None = None


@view
def no_reference_host() -> ReferenceHost:
    return ReferenceHost(None)


def reference_host(views: Views, name: str) -> ReferenceHost:
    """From the views of that host."""
    try:
        rails, devices = views[Rails], views[Devices]
        rates = tuple(rail.port.gbps.value for rail in rails.active)
    except Unseen as unseen:
        return ReferenceHost(Unknown(unseen.origin, unseen.why))
    if not rates:
        return ReferenceHost(Unknown(name, "the host of --from shows no active rail"))
    return ReferenceHost(Known(rates, name), len(devices.gpus) if devices.all_gpus_seen.known else None)
