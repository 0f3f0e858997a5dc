import re
from collections.abc import Iterator, Sequence

from hostcheck.collectors.fact import Cause, Fact, derive, require
from hostcheck.collectors.host import Host
from hostcheck.collectors.job.launch import SIZES, first_number
from hostcheck.collectors.job.nccl_settings import Setting, Settings, parse_integer
from hostcheck.collectors.names import counted
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, info, warning
from hostcheck.rules.inputs import Views
from hostcheck.rules.steps import by_hand
from hostcheck.rules.viewpoint import Viewpoint
from hostcheck.rules.views.job.jobs import LocalJob
from hostcheck.rules.views.nccl.setups import NcclSetup, NcclSetups, setups_of
from hostcheck.rules.views.topology.devices import Devices, Gpu, unseen_devices
from hostcheck.rules.views.topology.gpu_health import nvlink_clique
from hostcheck.rules.views.topology.gpu_links import GpuLinks
from hostcheck.rules.views.topology.roles import Roles
from hostcheck.rules.views.transports.uses import LibraryUse

_FEW_CHANNELS = 2
_BEFORE_NVLS = r"[AV]100|A800"


@rule("nccl-slow-setting", scope="config", commands=("run", "nccl"))
def on_the_host(setups: NcclSetups, devices: Devices, views: Views) -> Iterator[Finding | Unchecked]:
    """A setting stops NCCL from using hardware that the host has.

    Such settings are often left over from debugging. `NCCL_P2P_DISABLE=1` or `NCCL_P2P_LEVEL=LOC` bypasses NVLink or
    xGMI. With `NCCL_SHM_DISABLE` too, local GPUs talk through the network. `NCCL_MAX_NCHANNELS`, `NCCL_MAX_NRINGS` or
    `NCCL_MAX_CTAS` at 1 or 2 leaves links and NICs idle. Single-host jobs are checked too. In an NVLink rack,
    `NCCL_CUMEM_ENABLE=0`, `NCCL_MNNVL_ENABLE=0` or another library's equivalent moves traffic to the NICs.

    These may be deliberate, so they are notes: peer-to-peer or shared memory off on GPUs without such links (a common
    workaround for hangs), `NCCL_NVLS_ENABLE=0`, and `NCCL_IB_SPLIT_DATA_ON_QPS=1` with several queue pairs.
    """
    setup = setups.all[0]
    if not setup.is_job:
        yield from unseen_devices(devices.all_gpus_seen)
    if not devices.gpus or setup.environment.no_prediction is not None:
        raise NotApplicable
    job = next(iter(views.known(LocalJob)), None) if setup.process.pid else None
    yield from _judge(setup, job.gpus if job and job.gpus else setup.gpus, views)


@on_the_host.also()
def in_a_job(job: LocalJob, devices: Devices, viewpoint: Viewpoint, views: Views) -> Iterator[Finding | Unchecked]:
    world = first_number(job.ranks[0].variables, [name for name, _ in SIZES]) or 1
    if viewpoint.is_job or not (job.has_connected.assuming(True) or world > 1):
        raise NotApplicable
    for setup in setups_of(job, devices):
        yield from _judge(setup, job.gpus or setup.gpus, views)


@on_the_host.also()
def in_another_library(use: LibraryUse, host: Host) -> Iterator[Finding | Unchecked]:
    yield from (finding._replace(scope="job") for finding in _between_hosts(use.setup, host))


def _between_hosts(setup: NcclSetup, host: Host) -> Iterator[Finding]:
    library = setup.environment.library
    if setup.needs_network and (off := setup.settings.switched(*library.nvlink_off)) and nvlink_clique(host):
        yield _to_remove(setup, f"{off.name} stops {library.title} from using NVLink between this rack's hosts", off)


def _judge(setup: NcclSetup, gpus: Sequence[Gpu], views: Views) -> Iterator[Finding | Unchecked]:
    """Yield the findings for one setup. `gpus` are those of the whole job on this host."""
    links = derive("", lambda: _links_between(gpus, views[GpuLinks]))
    nics = min(len(gpus), len(views[Roles].fabric)) if setup.needs_network else 0
    between_gpus = [*_between_hosts(setup, views[Host]), *_between_gpus(setup, gpus, links, views)]
    for finding in (*between_gpus, *_of_channels(setup, links, nics), *_of_queue_pairs(setup, nics)):
        yield finding._replace(scope=setup.scope)
    if setup.settings.is_partial:
        yield Unchecked(setup.ids, str(setup), Cause.OVERWRITTEN.value)


def _links_between(gpus: Sequence[Gpu], links: GpuLinks) -> str | None:
    """Return the kind of link that joins any two of these GPUs, if there is one."""
    numbers = {each.number for each in links.counted if each.active and each.gpu in gpus}
    groups = [numbers] if links.is_switched or not links.groups else [numbers & group for group in links.groups]
    if any(len(group) > 1 for group in groups):
        return links.kind
    require(*(why for gpu, why in links.unseen if gpu in gpus and len(gpus) > 1))
    return None


def _between_gpus(setup: NcclSetup, gpus: Sequence[Gpu], links: Fact[str | None], views: Views) -> Iterator[Finding]:
    if len(gpus) < 2:
        return
    settings = setup.settings
    no_peers = _peers_off(settings)
    no_memory = settings.values["NCCL_SHM_DISABLE"] if _number(settings, "NCCL_SHM_DISABLE", 0) else None
    if no_peers and no_memory:
        what = f"{no_peers.name} and {no_memory.name} make the GPUs of this host talk through the network"
        yield _to_remove(setup, what, no_peers, no_memory)
    elif no_peers and links.value:
        what = (
            f"{no_peers.name} stops {setup.environment.name} from using {links.value}, so GPUs talk through host memory"
        )
        yield _to_remove(setup, what, no_peers)
    elif (off := no_peers or no_memory) and not links.value:
        way = "host memory" if no_peers else "the network, where PCIe has no peer-to-peer"
        fix = (
            f"Nothing to do if it is there to avoid a hang. {_remove(setup, off)[:-1]} to see whether it is still "
            "needed."
        )
        yield info(setup, f"{off.name} makes the GPUs talk through {way}", evidence=[off], fix=fix, topics=[off.name])
    elif not _number(settings, "NCCL_NVLS_ENABLE", 1) and _has_nvls(gpus, views[GpuLinks]):
        off = settings.values["NCCL_NVLS_ENABLE"]
        fix = f"Nothing to do if it is there to save GPU memory. {_remove(setup, off)[:-1]} for a faster all-reduce."
        yield info(
            setup, f"{off.name} keeps NCCL from reducing in the NVSwitches", evidence=[off], fix=fix, topics=[off.name]
        )


def _peers_off(settings: Settings) -> Setting | None:
    """Return the setting that turns peer-to-peer off. As in ncclGetLevel, only 1 disables, and a level that begins with
    a digit is a number.
    """
    if _number(settings, "NCCL_P2P_DISABLE", 0) == 1:
        return settings.values["NCCL_P2P_DISABLE"]
    level = settings.known_text("NCCL_P2P_LEVEL") or ""
    is_local = level == "LOC" or (level[:1] == "0" and parse_integer(level, 0) == 0)
    return settings.values["NCCL_P2P_LEVEL"] if is_local else None


def _has_nvls(gpus: Sequence[Gpu], links: GpuLinks) -> bool:
    return links.is_switched and all(gpu.model and not re.search(_BEFORE_NVLS, gpu.model) for gpu in gpus)


def _of_channels(setup: NcclSetup, links: Fact[str | None], nics: int) -> Iterator[Finding]:
    settings = setup.settings
    newest = "NCCL_MAX_NCHANNELS" if settings.known_text("NCCL_MAX_NCHANNELS") else "NCCL_MAX_NRINGS"
    caps = {name: count for name in (newest, "NCCL_MAX_CTAS") if (count := _number(settings, name, 0)) > 0}
    if not (low := [settings.values[name] for name, count in caps.items() if count <= _FEW_CHANNELS]):
        return
    cap = min(caps.values())
    # A minimum makes copies of the channels that the cap has left. Those fill a link, but reach no other NIC.
    least = max(_number(settings, name, 0) for name in ("NCCL_MIN_NCHANNELS", "NCCL_MIN_NRINGS", "NCCL_MIN_CTAS"))
    what = f"{low[0].name} limits {setup.environment.name} to {counted(cap, 'channel')}"
    if nics > cap:
        yield _to_remove(setup, f"{what}, too few for {nics} NICs", *low)
    elif least <= _FEW_CHANNELS and links.value:
        yield _to_remove(setup, f"{what}, too few to fill {links.value}", *low)
    elif least <= _FEW_CHANNELS:
        yield info(
            setup,
            what,
            evidence=low,
            fix="Nothing to do if it is there to leave more of the GPU for compute.",
            topics=[low[0].name],
        )


def _of_queue_pairs(setup: NcclSetup, nics: int) -> Iterator[Finding]:
    settings, name = setup.settings, "NCCL_IB_SPLIT_DATA_ON_QPS"
    pairs = _number(settings, "NCCL_IB_QPS_PER_CONNECTION", 1)
    if nics and pairs > 1 and _number(settings, name, 0):
        yield info(
            setup,
            f"{name} cuts each message into {pairs} parts, which adds latency and can lower the bandwidth",
            evidence=[settings.values[name], settings.values["NCCL_IB_QPS_PER_CONNECTION"]],
            fix=f"Nothing to do if it was measured to help on this fabric. Otherwise set it to 0 {setup.where(name)}.",
            topics=[name],
        )


def _number(settings: Settings, name: str, default: int) -> int:
    return parse_integer(settings.known_text(name) or "", default)


def _to_remove(setup: NcclSetup, what: str, *settings: Setting) -> Finding:
    removals = [setup.set_steps(each.name) for each in settings]
    steps = [step for removal in removals for step in removal or [by_hand()]]
    return warning(
        setup, what, evidence=settings, fix=_remove(setup, *settings), steps=steps, topics=[settings[0].name]
    )


def _remove(setup: NcclSetup, *settings: Setting) -> str:
    return "Remove " + ", and ".join(f"{each.name} {setup.where(each.name)}" for each in settings) + "."
