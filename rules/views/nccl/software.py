"""The releases in use: on the host, and for each job in its own container."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from hostcheck.collectors.fact import Fact
from hostcheck.collectors.host import Host
from hostcheck.collectors.job.versions import Release
from hostcheck.rules.inputs import view
from hostcheck.rules.views.job.jobs import Jobs, LocalJob
from hostcheck.rules.views.nccl.setups import NcclSetup, NcclSetups, setups_of
from hostcheck.rules.views.topology.devices import Devices, Nic
from hostcheck.rules.views.topology.roles import Roles

PLUGIN, NO_PLUGIN = "plugin", "none"
# By component. Reports and configs hold these keys, so they stay as they are.
TITLES = {
    "nccl": "NCCL",
    "rccl": "RCCL",
    "rocm": "ROCm",
    "aws-ofi-nccl": "aws-ofi-nccl",
    "libfabric": "Libfabric",
    "efa-installer": "EFA installer",
    "rdma-core": "rdma-core",
    "nvidia-driver": "NVIDIA driver",
    "amdgpu-driver": "amdgpu driver",
    "fabric-manager": "Fabric Manager",
    "nic-driver": "NIC driver",
    "nic-firmware": "NIC firmware",
    "kernel": "Linux",
}
OF_THE_HOST = ("nvidia-driver", "amdgpu-driver", "fabric-manager", "nic-driver", "nic-firmware", "kernel")

Releases = Mapping[str, tuple[Release, ...]]  # by component; several where NICs differ. What is not known is left out


class SoftwareVersions(NamedTuple):
    """The releases of all the software under one setup's NCCL."""

    setup: NcclSetup
    job: LocalJob | None
    releases: Releases

    @property
    def plugin(self) -> str | None:
        """The plugin's kind, or else its file name. None if it is not known whether there is a plugin."""
        plugin = self.setup.environment.plugin
        if not plugin.known:
            return NO_PLUGIN if plugin.absent else None
        return plugin.value.kind or plugin.value.path.rpartition("/")[2]


class Software(NamedTuple):
    """The software of every setup and single-host job. The first entry is the setup that the report describes."""

    stacks: tuple[SoftwareVersions, ...]

    def of(self, job: LocalJob) -> list[SoftwareVersions]:
        return [stack for stack in self.stacks if stack.job and stack.job.id == job.id]


@view
def software(host: Host, devices: Devices, roles: Roles, setups: NcclSetups, jobs: Jobs) -> Software:
    shared = _of_host(host, devices) | nic_releases(roles.fabric, host)

    def stack(setup: NcclSetup, job: LocalJob | None) -> SoftwareVersions:
        own = {component: (release,) for component, release in setup.environment.versions.releases.items()}
        return SoftwareVersions(setup, job, own | shared)

    first = setups.all[0]
    if first.is_job:
        owner = next((job for job in jobs.all if first.process.pid in job.members), None)
        return Software((stack(first, owner),))
    judged = {setup.ids: setup for setup in setups.all[1:]}
    stacks = [stack(first, None)]
    for job in jobs.all:
        for setup in setups_of(job, devices):
            stacks.append(stack(judged.get(setup.ids, setup._replace(needs_network=False)), job))
    return Software(tuple(stacks))


def _of_host(host: Host, devices: Devices) -> dict[str, tuple[Release, ...]]:
    driver = "amdgpu-driver" if devices.vendor is host.amd.view else "nvidia-driver"
    facts = {
        driver: devices.vendor.driver_version,
        "fabric-manager": host.installed.fabric_manager,
        "kernel": host.system.kernel,
    }
    return {component: releases for component, fact in facts.items() if (releases := _distinct([fact]))}


def nic_releases(nics: Iterable[Nic], host: Host) -> dict[str, tuple[Release, ...]]:
    """Return the releases of the NICs' software. A driver that comes with the kernel has none of its own."""
    devices = [nic.rdma for nic in nics if nic.rdma]
    drivers = [each.driver_version for each in devices if each.driver_version.or_none() != host.system.kernel.or_none()]
    found = {"nic-driver": _distinct(drivers), "nic-firmware": _distinct(each.firmware for each in devices)}
    return {component: releases for component, releases in found.items() if releases}


def _distinct(facts: Iterable[Fact[str]]) -> tuple[Release, ...]:
    origins: dict[str, str] = {}
    for fact in facts:
        if fact.or_none():
            origins.setdefault(fact.value, fact.origin)
    return tuple(Release(text, origins[text]) for text in sorted(origins))


def record(stacks: Iterable[SoftwareVersions], with_host: bool = True) -> dict[str, str]:
    """Return the releases by component, as reports store them. Differing releases are joined by commas."""
    texts: dict[str, set[str]] = {}
    for stack in stacks:
        for component, releases in stack.releases.items():
            if with_host or component not in OF_THE_HOST:
                texts.setdefault(component, set()).update(release.text for release in releases)
        if stack.plugin:
            texts.setdefault(PLUGIN, set()).add(stack.plugin)
    return {component: ", ".join(sorted(texts[component])) for component in (*TITLES, PLUGIN) if component in texts}


def spelled_record(versions: Mapping[str, str]) -> str:
    parts = [f"{TITLES[component]} {text}" for component, text in versions.items() if component != PLUGIN]
    return "; ".join(parts)
