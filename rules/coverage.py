"""What a run did not see, of the four things that an OK rests on.

What a healthy host cannot show is no blind spot: an earlier reading, the switch, optics, ECN, NCCL's choice on a
Kubernetes node, and placement in a guest.
"""

from collections.abc import Iterator

from hostcheck.collectors.fact import Cause, Fact, Unknown
from hostcheck.collectors.host import Host
from hostcheck.rules.catalogue import Command
from hostcheck.rules.finding import BlindSpot
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.fabric.rails import Rails
from hostcheck.rules.views.nccl.setups import NcclSetups
from hostcheck.rules.views.nccl.transport import TransportChoices
from hostcheck.rules.views.topology.devices import PASS_THROUGH_DRIVERS, Devices, Gpu
from hostcheck.rules.views.topology.gpu_health import health_of
from hostcheck.rules.views.topology.placement import Placement
from hostcheck.rules.views.topology.roles import Roles

_AS_ROOT = "run `hostcheck run` as root on the host itself, outside any job"
_IN_A_JOB = "run `hostcheck nccl --pid` on a rank, or `hostcheck nccl --log` on a job's log"
Doubts = Iterator[Fact[object]]


def blind_spots(views: Views, command: Command) -> tuple[BlindSpot, ...]:
    is_amd = any(gpu.is_amd for gpu in views[Devices].gpus)
    parts = {
        "the GPUs' health": (_gpu_health, _AS_ROOT if is_amd else "add `nvidia-smi -q -x` and `dmesg`"),
        "the GPUs' placement": (_placement, f"add {'' if is_amd else '`nvidia-smi topo -m` or '}`lspci -vvv`"),
        "the ports": (_ports, f"add `ibstat` and `{'lspci -vvv' if is_amd else 'nvidia-smi topo -m'}`"),
        "NCCL's transport": (_transport, "run `hostcheck nccl` on the host, or `hostcheck nccl --log` on a job's log"),
    }
    if command != "run":
        parts = {what: part for what, part in parts.items() if command == "nccl" and part[0] is _transport}
    spots = []
    for what, (facts_of, to_paste) in parts.items():
        unseen = [fact for fact in facts_of(views) if not fact.known]
        if unseen and not views[Host].has_pci_sysfs and unseen[0].cause is not Cause.NEEDS_ROOT:
            spots.append(BlindSpot(what, to_paste))
        elif unseen:
            remedy = _IN_A_JOB if facts_of is _transport else _AS_ROOT
            spots.append(BlindSpot(f"{what} ({unseen[0]})", remedy))
    if views[Host].system.input.is_partial:
        spots.append(BlindSpot("the parts of the input that were not read", "give each tool's whole output, unedited"))
    return tuple(spots)


def own_gpus(devices: Devices) -> list[Gpu]:
    """Return the GPUs that this host uses itself. A GPU that is passed through is checked in its guest."""
    return [gpu for gpu in devices.gpus if not gpu.pci or gpu.pci.driver.or_none() not in PASS_THROUGH_DRIVERS]


def _gpu_health(views: Views) -> Doubts:
    host, devices = views[Host], views[Devices]
    yield devices.all_gpus_seen
    for gpu in own_gpus(devices):
        if gpu.is_amd:
            blocks = host.amd.ras.get(gpu.bdf or "", Unknown("AMD RAS counts", "not in this kind of input"))
            facts: list[Fact[object]] = [blocks, *blocks.assuming(())]
        else:
            yield (health := health_of(gpu, host))
            yield host.xids
            facts = list(health.value.error_facts) if health.known else []
        yield from (fact for fact in facts if not fact.absent)


def _placement(views: Views) -> Doubts:
    devices = views[Devices]
    if devices.is_guest.or_none():
        return
    yield devices.all_gpus_seen
    if devices.gpus:
        yield devices.all_nics_seen
    if views[Roles].fabric:
        yield from (placed.path for placed in views[Placement].gpus)


def _ports(views: Views) -> Doubts:
    devices, rails = views[Devices], views[Rails]
    if views[Roles].fabric or not devices.all_nics_seen.known:
        yield views[Host].rdma
    yield from (Unknown(gap.origin, gap.why) for gap in rails.unseen)
    yield from (Unknown(str(nic), "its ports are not shown") for nic in views[Roles].fabric if not nic.ports)
    yield from (rail.port.state for rail in rails.all)


def _transport(views: Views) -> Doubts:
    devices, setup = views[Devices], views[NcclSetups].all[0]
    if not setup.is_job:
        yield devices.all_gpus_seen
        if not own_gpus(devices) or _is_seen_node(views[Host]):
            return
    if not (choice := views[TransportChoices].of(setup)).is_fatal:
        yield choice.transport


def _is_seen_node(host: Host) -> bool:
    return bool(host.processes.is_node.or_none()) and not host.system.vantage.lacks_network
