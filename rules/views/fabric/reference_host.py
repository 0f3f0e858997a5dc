"""The host whose rails a benchmark is held against."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from hostcheck.collectors.fact import Fact, Known, Unknown, Unseen
from hostcheck.rules.inputs import Views, view
from hostcheck.rules.views.fabric.rails import Rails
from hostcheck.rules.views.topology.devices import Devices

# GB/s that one GPU's own link can bring to the network, for the models whose links within a host are faster still.
_GPU_LIMITS = {
    r"V100-SXM": 12.5,
    r"A100-SXM": 25.0,
    r"H100 (?:80GB )?(?:HBM|SXM)|H100$|H200(?! NVL)|H20\b|B200|MI3\d\dX": 50.0,
    r"B300": 100.0,
}


class ReferenceHost(NamedTuple):
    """The host that `nccl --log` was given with `--from`."""

    rail_gbps: Fact[tuple[float, ...]] | None  # of each active rail. None if no host was given
    gpus: int | None = None


@view
def no_reference_host() -> ReferenceHost:
    return ReferenceHost(None)


def reference_host(views: Views, name: str) -> ReferenceHost:
    """Describe the reference host from its views."""
    try:
        rails, devices = views[Rails], views[Devices]
        rates = tuple(rail.gbps.value for rail in rails.active)
    except Unseen as unseen:
        return ReferenceHost(Unknown(unseen.origin, unseen.why))
    if not rates:
        return ReferenceHost(Unknown(name, "the host of --from shows no active rail"))
    return ReferenceHost(Known(rates, name), len(devices.gpus) if devices.all_gpus_seen.known else None)


def gpu_limit(model: str) -> float | None:
    """Return the GB/s that one GPU can bring to the network, or None if the links between GPUs may be slower."""
    return next((limit for pattern, limit in _GPU_LIMITS.items() if re.search(pattern, model)), None)


def rails_limit(rail_gbps: Sequence[float], used: int, gpus_in_host: int | None, per_gpu: float | None) -> float:
    """Return the GB/s that `used` GPUs of a host can send. They have their share of its rails, and at least one."""
    share = min(1.0, used / (gpus_in_host or max(used, len(rail_gbps))))
    limit = max(sum(rail_gbps) * share, min(rail_gbps)) / 8
    return min(limit, used * per_gpu) if per_gpu else limit
