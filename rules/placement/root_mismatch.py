from collections.abc import Iterator

from hostcheck.collectors.fact import derive
from hostcheck.collectors.host import Host
from hostcheck.collectors.names import fold
from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import Finding, Unchecked, info, warning
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.nccl.rings import Rings, rings_over_nvlink
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.gpu_links import GpuLinks
from hostcheck.rules.views.topology.moves import Moves
from hostcheck.rules.views.topology.paths import DISTANCE, MEANING, Paths
from hostcheck.rules.views.topology.placement import PlacedGpu, Placement
from hostcheck.rules.views.topology.roles import Roles
from hostcheck.rules.views.topology.stray_nics import IN_A_CONTAINER, StrayNics

_ACROSS_ROOTS = "NCCL_NET_GDR_LEVEL=PHB allows GPUDirect across roots; measure whether it helps."


@rule("gpu-nic-root-mismatch", scope="node", explained_by=["device-missing"])
def far_nic(
    placed: PlacedGpu, placement: Placement, devices: Devices, paths: Paths, strays: StrayNics, views: Views
) -> Iterator[Finding | Unchecked]:
    """A GPU has no fabric NIC under its own PCIe root.

    With NVLink, NCCL's rings skip a NIC that is next to no GPU, so the host loses a rail. Without NVLink, traffic may
    go through host memory. Either slows the whole job.

    A NIC on the GPU's socket is only a note if no GPU has a closer one, unless another NIC occupies the slot on the
    GPU's switch. On Grace, only the socket counts. VMs and cloud instances get a note, because no card can be moved. So
    do Slingshot blades, where the two dies of an MI250X share a NIC.
    """
    path = placed.path.value
    if paths.is_hidden.value:
        yield Unchecked(placed.ids, "the PCI tree", "the hypervisor hides the topology")
        return
    if DISTANCE[path] <= DISTANCE["PHB"]:
        return
    if any(paths.distance(placed.gpu, nic) < DISTANCE[path] for nic in strays.moved):
        yield Unchecked(placed.ids, str(placed), IN_A_CONTAINER)
        return
    is_on_socket = path == "NODE" or placed.shares_socket.assuming(False)
    if devices.on_grace and (is_on_socket or placed.shares_socket.value):
        return
    better = [each for each in placement.gpus if DISTANCE[each.path.assuming("SYS")] <= DISTANCE["PHB"]]
    evidence = [f"{placed.path.origin}: the closest fabric NICs, {fold(map(str, placed.near))}, are at distance {path}"]
    has_one_per_package = placed.gpu.is_half_a_package and len(better) * 2 == len(placement.gpus)
    if has_one_per_package and all(nic.is_slingshot for nic in placed.near):
        what = "its NIC is attached to the other die of the same GPU package"
        yield info(placed, what, evidence=evidence, fix="Nothing to do. The blade is designed this way.")
        return
    moves = [] if devices.is_rented.assuming(False) else views[Moves].to(placed.gpu)
    how_to_move = " ".join(move.advice for move in moves)
    # Another NIC on the GPU's switch shows that the switch has a slot.
    is_slot_taken = any(move.displaces for move in moves)
    may_cross_cpu = not placed.gpu.lacks_gpudirect and not views[Host].system.desktop_cpu  # with GPUDirect
    if is_on_socket and not better and not is_slot_taken:
        is_even = all(each.path.or_none() == "NODE" or each.shares_socket.or_none() for each in placement.gpus)
        advice = [_ACROSS_ROOTS] if may_cross_cpu else []
        what = "no GPU has a fabric NIC under its own PCIe root"
        if any(move.switch for move in moves):
            fix = f"Check whether the GPUs' switch has a slot for a NIC. If it does: {how_to_move}"
        else:
            what += ", as on a board without switches"
            fix = "Nothing to move." if is_even else "These GPUs have a NIC on their own socket."
        yield info(placed, what, evidence=evidence, fix=" ".join([fix, *advice]))
        return
    if better:
        evidence.append(f"{fold(map(str, better))} have a fabric NIC under their own root")
    rings = _rings(views)
    what = f"the closest fabric NIC is under {MEANING[path]} ({path}), so {_cost(rings, bool(better))}"
    remedy = "keep multi-node ranks off these GPUs"
    if rings:
        evidence.append("NCCL sends this GPU's ring traffic over NVLink, through another GPU's NIC")
    elif may_cross_cpu:
        remedy += f", or try NCCL_NET_GDR_LEVEL={'PHB' if path == 'NODE' else 'SYS'}"
    if devices.is_rented.value:
        yield info(
            placed, what, evidence=evidence, fix=f"This machine type is designed this way. If speed matters, {remedy}."
        )
        return
    how_to_move = how_to_move or "No fabric NIC is spare, so add one in a slot under the same PCIe switch or root."
    yield warning(
        placed,
        what,
        evidence=evidence,
        fix=f"{how_to_move} Until then, {remedy}. To see which slots are in use:",
        commands=["hostcheck topo"],
    )


def _rings(views: Views) -> Rings | None:
    """Return the rings over the fabric NICs, if NVLink makes them certain."""
    gpus, paths = views[Devices].gpus, views[Paths]
    if any(gpu.is_amd for gpu in gpus):
        return None
    nics = [nic for nic in views[Roles].fabric if nic.is_cabled]
    return derive("", lambda: rings_over_nvlink(nics, gpus, paths) if views[GpuLinks].joins(gpus) else None).or_none()


def _cost(rings: Rings | None, do_others_have_one: bool) -> str:
    if rings and rings.left_out:
        rails = len(rings.used) + len(rings.may_use) + len(rings.left_out)
        lost = fold(map(str, rings.left_out))
        return f"NCCL's rings leave out {lost}, and the host loses {len(rings.left_out)} of its {rails} rails"
    if rings:
        return "the GPU has no rail of its own"
    if do_others_have_one:
        return "a rail may be lost, or its traffic may cross the CPU"
    return "network traffic crosses the CPU"
