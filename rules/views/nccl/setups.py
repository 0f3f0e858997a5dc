"""The places where NCCL would start: the host as it is set up, and each job that spans hosts."""

from collections.abc import Iterator
from typing import NamedTuple

from hostcheck.collectors.fact import Unseen
from hostcheck.collectors.host import Host
from hostcheck.collectors.job.nccl import NcclEnvironment
from hostcheck.collectors.job.nccl_settings import Settings
from hostcheck.collectors.job.process import Process
from hostcheck.collectors.job.processes import RankProcess
from hostcheck.collectors.libraries import Variables
from hostcheck.rules.finding import HOST, Finding, Quote, Scope, Unchecked, refs_named, unchecked
from hostcheck.rules.inputs import subjects, view
from hostcheck.rules.odd_ones import group_by
from hostcheck.rules.steps import (
    Step,
    set_line,
)
from hostcheck.rules.viewpoint import Viewpoint
from hostcheck.rules.views.job.jobs import Jobs, LocalJob
from hostcheck.rules.views.job.rank_gpus import gpus_of, visible_gpus
from hostcheck.rules.views.topology.devices import Devices, Gpu, unseen_devices

SetupKey = tuple[int | None, str]  # its first process, and its library


class NcclSetup(NamedTuple):
    """One place where NCCL starts, with the settings, libraries and GPUs that it finds there."""

    label: str
    ids: tuple[str, ...]
    process: Process
    environment: NcclEnvironment
    gpus: tuple[Gpu, ...]  # those that it uses
    is_job: bool  # a variable that is not set here will not be set later
    needs_network: bool
    pod: str | None = None  # its id
    is_in_pod: bool = False  # in that one, or in hostcheck's own

    @property
    def key(self) -> SetupKey:
        """The value that identifies this setup within one run."""
        return self.process.pid, self.environment.name

    @property
    def settings(self) -> Settings:
        return self.environment.settings.value

    @property
    def variables(self) -> Variables:
        """The names of its library's settings."""
        return self.environment.library.variables

    @property
    def scope(self) -> Scope:
        return "job" if self.process.pid else "config"

    def setting_line(self, name: str) -> str:
        """Return a line of evidence that gives a setting's value, or says that it is not set."""
        if name not in self.settings.values:
            return f"{name} {'cannot be seen' if self.settings.is_partial else 'is not set'}"
        line = Quote(self.settings.values[name])
        line.topic = name
        return line

    def where(self, name: str) -> str:
        """Return a phrase that says where to change a setting."""
        setting = self.settings.values.get(name)
        if setting and setting.file:
            return f"in {setting.origin} of the pod" if self.is_in_pod else f"in {setting.origin}"
        if self.is_in_pod:
            return "in the pod's env"
        return "in the job's environment" if setting or self.process.pid else f"in {self.settings.system_file}"

    def set_steps(self, name: str, value: object = None) -> list[Step]:
        """Return the fix steps that set a setting in its conf file, or remove it if there is no value.

        There are no steps for an environment variable, or for a job, whose files belong to its user.
        """
        is_elsewhere = self.is_in_pod or self.environment.no_prediction is not None
        if self.process.pid or is_elsewhere or not self.environment.settings.known:
            return []
        setting = self.settings.values.get(name)
        if (setting and not setting.file) or (not setting and value is None):
            return []
        if value is not None:
            return [set_line((setting and setting.file) or self.settings.system_file, name, f"{name}={value}")]
        files = (each.file for each in (setting, *self.settings.overridden) if each and each.name == name)
        return [set_line(file, name, "") for file in dict.fromkeys(files) if file]

    def graded(self, finding: Finding, *settings: str) -> Finding:
        """Lower the finding to a note if a job could still override the settings that it depends on."""
        is_open = bool(settings) and not self.is_job and self.settings.values.keys().isdisjoint(settings)
        severity = "info" if is_open or not self.needs_network else finding.severity
        return finding.with_refs(refs_named(self.ids))._replace(severity=severity, scope=finding.scope or self.scope)

    def __str__(self) -> str:
        return self.label


class NcclSetups(NamedTuple):
    """The host's own setup, and each running job's."""

    all: tuple[NcclSetup, ...]  # the first is the one that the report describes


def setups_of(job: LocalJob, devices: Devices) -> list[NcclSetup]:
    """Return one setup for each group of the job's ranks that find the same settings and libraries."""
    alike = group_by(job.ranks, lambda rank: rank.environment_number)
    return [_setup_of(ranks, job, devices) for ranks in alike.values()]


def _setup_of(ranks: list[RankProcess], job: LocalJob | None, devices: Devices) -> NcclSetup:
    first, by_pid = ranks[0], job.gpu_by_pid if job else gpus_of(ranks, devices.gpus)
    used = {gpu.number: gpu for rank in ranks if (gpu := by_pid.get(rank.pid))}
    gpus = tuple(used.values() or visible_gpus(devices.gpus, first.variables))
    ids = job.ids_of(ranks) if job else (f"pid:{first.pid}",)
    needs_network = not job or job.spans_hosts is not False
    pod = first.job_id if (first.job_id or "").startswith("pod:") else None
    return NcclSetup(str(job), ids, first.process, first.environment, gpus, True, needs_network, pod, bool(pod))


@view
def setups(host: Host, devices: Devices, jobs: Jobs, viewpoint: Viewpoint) -> NcclSetups:
    if viewpoint.pid:
        if not (asked := [rank for rank in host.processes.ranks if rank.pid == viewpoint.pid]):
            missed = host.processes.missed
            raise Unseen(f"pid {viewpoint.pid}", "it has ended" if missed is None else missed.why)
        setup = _setup_of(asked, next(iter(jobs.all), None), devices)
        label = str(host.pods[setup.pod]) if setup.pod and setup.pod in host.pods else f"pid {viewpoint.pid}"
        ids = tuple(dict.fromkeys((*filter(None, [setup.pod]), *setup.ids)))
        return NcclSetups((setup._replace(label=label, ids=ids),))
    # By --host-root, our own process is in the container and the files are the host's: no job is like that.
    is_job = viewpoint.is_job and not host.system.vantage.has_host_root
    settings = host.nccl.settings.or_none() if is_job else None
    variables = {name: setting.value for name, setting in settings.values.items()} if settings else {}
    gpus = {gpu.number: gpu for gpu in visible_gpus(devices.gpus, variables) or devices.gpus}
    is_in_pod = is_job and host.system.vantage.is_confined_to_pod
    found = [NcclSetup("", (), host.own_process, host.nccl, tuple(gpus.values()), is_job, True, None, is_in_pod)]
    found += [setup for job in jobs.all if _is_judged(job) for setup in setups_of(job, devices)]
    return NcclSetups(tuple(found))


def _is_judged(job: LocalJob) -> bool:
    """True if the job's setup is checked. One with unreadable settings may span hosts, so it counts too."""
    if not any(rank.activity.has_collectives for rank in job.ranks):
        return False
    is_unread = not all(rank.environment.settings.known for rank in job.ranks)
    return is_unread if job.spans_hosts is None else job.spans_hosts


@subjects
def each_setup(devices: Devices, setups: NcclSetups) -> Iterator[NcclSetup | Unchecked]:
    if not setups.all[0].is_job:
        yield from unseen_devices(devices.all_gpus_seen)
    for setup in setups.all:
        if not setup.is_job and not devices.gpus:
            continue
        why = setup.environment.no_prediction
        yield setup if why is None else unchecked(HOST, why)
