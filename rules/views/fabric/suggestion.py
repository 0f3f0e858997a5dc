"""The NCCL settings that are right for a host."""

from collections.abc import Iterator
from typing import NamedTuple

from hostcheck.collectors.fact import require
from hostcheck.collectors.host import Host
from hostcheck.collectors.job.name_lists import parse_name_list
from hostcheck.collectors.libraries import Version, dotted
from hostcheck.collectors.names import fold, natural
from hostcheck.rules.inputs import Views
from hostcheck.rules.siblings import usual
from hostcheck.rules.steps import Step
from hostcheck.rules.views.fabric.lossless import RocePorts
from hostcheck.rules.views.fabric.rails import Rails
from hostcheck.rules.views.nccl import bootstrap
from hostcheck.rules.views.nccl.gpudirect import LEVEL_SETTING, LEVELS, level_for
from hostcheck.rules.views.nccl.pods import may_open
from hostcheck.rules.views.nccl.setups import NcclSetup, NcclSetups
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.placement import Placement
from hostcheck.rules.views.topology.platform import GOOGLE
from hostcheck.rules.views.topology.roles import Roles, absent_names


class Suggestion(NamedTuple):
    """One line for nccl.conf."""

    name: str
    value: str
    reason: str


def suggest(views: Views) -> Iterator[Suggestion]:
    """Yield the suggested settings, with a default only where a current setting overrides it. May raise Unseen."""
    setup, fabric = views[NcclSetups].all[0], views[Roles].fabric
    if setup.environment.no_prediction is not None:
        require(setup.environment.no_prediction)
    settings = setup.settings
    if setup.environment.interfaces.known and (interface := bootstrap.best_interface(setup)):
        yield Suggestion(bootstrap.SETTING, f"={interface.name}", "selects an interface that reaches the other hosts")
    if not fabric:
        return
    if all(nic.is_efa for nic in fabric):
        yield Suggestion("FI_PROVIDER", "efa", "makes a fallback to TCP an error")
        return
    if all(nic.is_slingshot for nic in fabric):
        yield Suggestion("FI_PROVIDER", "cxi", "makes a fallback to TCP an error")
        return
    if _may_force_verbs(setup, views[Devices]):
        yield Suggestion("NCCL_NET", "IB", "makes a fallback to TCP an error")
    defaults = {
        "NCCL_IB_DISABLE": "0",
        "NCCL_IBEXT_DISABLE": "0",
        "NCCL_DMABUF_ENABLE": "1",
        "NCCL_NET_GDR_READ": "1",
        "NCCL_IB_ROCE_VERSION_NUM": "2",
    }
    yield from (
        Suggestion(name, value, "undoes a harmful setting")
        for name, value in defaults.items()
        if settings.text(name) not in (None, value)
    )
    yield _device_list(setup, views)
    yield from _gid(setup, views[Rails], views[Host])
    ports = views[RocePorts].with_pfc
    wanted = usual(port.protecting_setting() for port in ports)
    if wanted and not all(port.flows[0].is_forced for port in ports):
        yield Suggestion(wanted[0], str(wanted[1]), "uses the priority that PFC protects")
    yield from _gpudirect_level(setup, views)


def _gpudirect_level(setup: NcclSetup, views: Views) -> Iterator[Suggestion]:
    if any(gpu.lacks_gpudirect for gpu in views[Devices].gpus):
        return
    levels = {level_for(placed.path.assuming("PIX")) for placed in views[Placement].gpus}
    level, reason = max({"PXB", *levels}, key=LEVELS.index), "allows GPUDirect for every GPU"
    if level != "PXB" and views[Host].system.desktop_cpu:
        level, reason = "PXB", "keeps GPUDirect from crossing a desktop CPU"
    elif level != "PXB" and not views[Devices].on_grace:
        reason += "; measure whether it helps"
    if level != "PXB" or LEVEL_SETTING in setup.settings.values:
        yield Suggestion(LEVEL_SETTING, level, reason)


def _device_list(setup: NcclSetup, views: Views) -> Suggestion:
    """Suggest NCCL_IB_HCA. A rail that has left the bus stays in the list, which may be the only record of it."""
    names = views[Roles].names_for_nccl
    if setup.is_in_pod:
        own = {nic.name for nic in views[Roles].fabric if may_open(nic, setup, views[Host])}
        names = [name for name in names if name.partition(":")[0] in own] or names
    listed = parse_name_list(setup.settings.text("NCCL_IB_HCA"))
    gone = absent_names(listed, views[Devices])
    if not gone or views[Placement].is_even or not any(map(listed.names, names)):
        return Suggestion("NCCL_IB_HCA", "=" + ",".join(names), "selects exactly the fabric NICs")
    kept = sorted({*names, *gone}, key=natural)
    return Suggestion("NCCL_IB_HCA", "=" + ",".join(kept), f"the fabric NICs, and {fold(gone)}, which is missing")


def exact_list_steps(setup: NcclSetup, roles: Roles, devices: Devices) -> list[Step]:
    """Return the steps that set NCCL_IB_HCA, or none if a shorter list would hide the loss of a NIC."""
    listed = parse_name_list(setup.settings.text("NCCL_IB_HCA"))
    if not roles.fabric or 0 < len(absent_names(listed, devices)) < len(listed.entries):
        return []
    return setup.set_steps("NCCL_IB_HCA", "=" + ",".join(roles.names_for_nccl))


def _may_force_verbs(setup: NcclSetup, devices: Devices) -> bool:
    """Tell whether NCCL_NET=IB is safe. It disables every plugin, even one that a job brings, such as Google's."""
    if (named := setup.settings.text("NCCL_NET")) is not None:
        return named.lower() in ("ib", "socket")
    plugin = setup.environment.plugin.or_none()
    is_for_libfabric = plugin is not None and plugin.kind == "Libfabric" and "FI_PROVIDER" in setup.settings.values
    return devices.cloud != GOOGLE and (setup.environment.plugin.absent or is_for_libfabric)


def _gid(setup: NcclSetup, rails: Rails, host: Host) -> Iterator[Suggestion]:
    tables = [rail.port.gids.assuming({}) for rail in rails.roce]
    good = []
    for table in tables:
        good.append({at: gid for at, gid in table.items() if gid.is_routable_v2})
    if not any(good):
        return
    has_ipv4 = any(gid.is_ipv4 for table in good for gid in table.values())
    if not has_ipv4 or "NCCL_IB_ADDR_FAMILY" in setup.settings.values:
        yield Suggestion("NCCL_IB_ADDR_FAMILY", "AF_INET" if has_ipv4 else "AF_INET6", "the rails' kind of address")
    versions = _versions_in_use(setup, host)
    name, finds_since = setup.variables.gid_index, setup.environment.library.finds_gid_since
    common = set.intersection(*map(set, good))
    pinned = setup.settings.integer(name, -1)
    if versions and min(versions) < finds_since:
        if common:
            index = pinned if pinned in common else min(common)
            yield Suggestion(name, str(index), f"RoCE v2 on every rail; NCCL {dotted(min(versions))} does not find it")
    elif pinned in common and not (setup.process.pid and versions):
        yield Suggestion(name, str(pinned), f"RoCE v2 on every rail; NCCL before {dotted(finds_since)} needs it")
    elif name in setup.settings.values:
        yield Suggestion(name, "-1", f"lets NCCL {dotted(finds_since)} and later find each port's GID")


def _versions_in_use(setup: NcclSetup, host: Host) -> list[Version]:
    """Return the releases that will read these settings. Jobs often bring their own NCCL, and read the host's file."""
    of_jobs = [] if setup.process.pid else [rank.environment for rank in host.processes.ranks]
    alike = [each for each in (setup.environment, *of_jobs) if each.library is setup.environment.library]
    return [each.found_version for each in alike if each.found_version]
