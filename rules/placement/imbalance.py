from collections.abc import Iterator

from hostcheck.collectors.fact import Unseen
from hostcheck.collectors.names import fold
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, info, warning
from hostcheck.rules.history import History
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.moves import Moves
from hostcheck.rules.views.topology.paths import Paths
from hostcheck.rules.views.topology.placement import PlacedGpu, Placement
from hostcheck.rules.views.topology.roles import Roles
from hostcheck.rules.views.topology.stray_nics import IN_A_CONTAINER, StrayNics


@rule("gpu-nic-imbalance", scope="node", explained_by=["gpu-nic-root-mismatch", "device-missing"])
def crowded_nics(
    placed: PlacedGpu,
    placement: Placement,
    paths: Paths,
    roles: Roles,
    history: History,
    strays: StrayNics,
    devices: Devices,
    views: Views,
) -> Iterator[Finding | Unchecked]:
    """Some GPUs have fewer NICs per GPU than others.

    A collective runs at the speed of the GPU with the least network bandwidth, so the other GPUs' extra NICs are
    wasted. GPUs are grouped by their closest fabric NICs, and the groups are compared. A server with few NICs is not
    flagged if they are spread evenly. GPUs in CPU slots count as better served only if they have more NICs. In a VM or
    cloud instance, this is a note.
    """
    if strays.moved:
        raise Unseen(str(strays.moved[0]), IN_A_CONTAINER)
    has_lost_a_device = len(history.devices) > len(placement.gpus) + len(roles.fabric)
    if paths.is_hidden.value or has_lost_a_device:
        raise NotApplicable
    groups = placement.groups()
    loads = {nics: max(1, len(gpus) / len(nics)) for nics, gpus in groups.items()}
    own = placed.path.map(lambda _: tuple(nic.name for nic in placed.near)).value
    others = []
    for nics, gpus in groups.items():
        is_far = set(own) < set(nics)  # A far GPU can choose among many NICs, which does not make it well served.
        is_in_cpu_slots = gpus[0].path.value == "PHB" and placed.path.value in ("PIX", "PXB")
        if not is_far and not (is_in_cpu_slots and len(nics) <= len(own)):
            others.append(loads[nics])
    if loads[own] <= min(others, default=loads[own]):
        return
    what = f"{loads[own]:.3g} GPUs share each NIC here, but only {min(others):.3g} elsewhere, which slows collectives"
    evidence = [f"{fold(map(str, gpus))} use {fold(nics)}" for nics, gpus in groups.items()]
    if devices.is_rented.value:
        fix = "Attach more NICs, if this machine type offers them. Otherwise this is by design."
        yield info(placed, what, evidence=evidence, fix=fix)
        return
    fix = " ".join(move.advice for move in views[Moves].to(placed.gpu))
    fix = fix or "Add a NIC next to these GPUs, so that every group of GPUs has the same number of NICs."
    yield warning(placed, what, evidence=evidence, fix=fix)
