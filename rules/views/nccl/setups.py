"""The places where NCCL would start: the host as it is set up, and each job that spans hosts."""

from collections.abc import Iterator
from typing import NamedTuple

from hostcheck.collectors.host import Host
from hostcheck.collectors.job.nccl import NcclEnvironment
from hostcheck.collectors.job.nccl_settings import Settings
from hostcheck.collectors.job.process import Process
from hostcheck.collectors.job.processes import Rank
from hostcheck.rules.finding import Finding, Scope, Unchecked
from hostcheck.rules.inputs import subjects, view
from hostcheck.rules.viewpoint import Viewpoint
from hostcheck.rules.views.nccl.jobs import Job, Jobs, gpu_of, visible_gpus
from hostcheck.rules.views.topology.devices import Devices, Gpu, unseen_devices


class NcclSetup(NamedTuple):
    """One place where NCCL starts, with the settings, libraries and GPUs that it finds there."""

    label: str
    ids: tuple[str, ...]
    process: Process
    environment: NcclEnvironment
    gpus: tuple[Gpu, ...]  # those that it uses
    is_job: bool  # a variable that is not set here will not be set later
    needs_network: bool

    @property
    def settings(self) -> Settings:
        return self.environment.settings.value

    @property
    def scope(self) -> Scope:
        return "job" if self.process.pid else "config"

    def setting_line(self, name: str) -> str:
        return str(self.settings.values.get(name, f"{name} is not set"))

    def where(self, name: str) -> str:
        """Where to change a setting."""
        setting = self.settings.values.get(name)
        if setting:
            return f"in {setting.origin}" if setting.file else "in the job's environment"
        return "in the job's environment" if self.process.pid else f"in {self.settings.system_file}"

    def graded(self, finding: Finding, *settings: str) -> Finding:
        """A finding as it weighs here. It is only a note if it hangs on settings that a job may still bring."""
        is_open = bool(settings) and not self.is_job and self.settings.values.keys().isdisjoint(settings)
        severity = "info" if is_open or not self.needs_network else finding.severity
        subjects = tuple(dict.fromkeys(finding.subjects + self.ids))
        return finding._replace(severity=severity, subjects=subjects, scope=finding.scope or self.scope)

    def __str__(self) -> str:
        return self.label


class NcclSetups(NamedTuple):
    """The host's own setup, and each running job's."""

    all: tuple[NcclSetup, ...]  # the first is the one that the report describes


@view
def setups(host: Host, devices: Devices, jobs: Jobs, viewpoint: Viewpoint) -> NcclSetups:
    def of_ranks(job: Job, ranks: list[Rank]) -> NcclSetup:
        used = {gpu.number: gpu for rank in ranks if (gpu := gpu_of(rank, devices.gpus))}
        gpus = used.values() or visible_gpus(devices.gpus, ranks[0].process.variables.assuming({}))
        ids = tuple(f"pid:{rank.pid}" for rank in ranks)
        return NcclSetup(
            str(job), ids, ranks[0].process, ranks[0].environment, tuple(gpus), True, job.spans_hosts is not False
        )

    if viewpoint.pid:
        asked = [rank for rank in host.processes.ranks if rank.pid == viewpoint.pid]
        return NcclSetups((of_ranks(jobs.all[0], asked)._replace(label=f"pid {viewpoint.pid}"),))
    settings = host.nccl.settings.or_none() if viewpoint.is_job else None
    variables = {name: setting.value for name, setting in settings.values.items()} if settings else {}
    gpus = {gpu.number: gpu for gpu in visible_gpus(devices.gpus, variables) or devices.gpus}
    found = [NcclSetup("", (), host.own_process, host.nccl, tuple(gpus.values()), viewpoint.is_job, True)]
    for job in (job for job in jobs.all if job.spans_hosts):
        alike: dict[int, list[Rank]] = {}
        for rank in job.ranks:
            alike.setdefault(id(rank.environment), []).append(rank)
        found += [of_ranks(job, ranks) for ranks in alike.values()]
    return NcclSetups(tuple(found))


@subjects
def each_setup(devices: Devices, setups: NcclSetups) -> Iterator[NcclSetup | Unchecked]:
    if not setups.all[0].is_job:
        yield from unseen_devices(devices.all_gpus_seen)
    yield from (setup for setup in setups.all if setup.is_job or devices.gpus)
