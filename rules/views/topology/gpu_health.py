"""What nvidia-smi says of one GPU's health."""

from hostcheck.collectors.fact import Fact, Unknown
from hostcheck.collectors.gpu.tools.nvidia_query import Health
from hostcheck.collectors.host import Host
from hostcheck.rules.views.topology.devices import Gpu


def health_of(gpu: Gpu, host: Host) -> Fact[Health]:
    listed = host.nvidia.health
    if listed.known and gpu.bdf not in listed.value:
        return Unknown(listed.origin, "nvidia-smi does not list this GPU")
    return listed.map(lambda health: health[gpu.bdf or ""])
