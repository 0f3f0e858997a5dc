"""One check of a host, as the fault record and the verdict need it."""

import re
from typing import NamedTuple

from hostcheck.collectors.host import Host
from hostcheck.rules.engine import Outcome
from hostcheck.rules.finding import Finding
from hostcheck.rules.history import History
from hostcheck.rules.inputs import Views
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.job.jobs import Jobs
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.state.moment import Moment, moment_of


class Census(NamedTuple):
    """A host's GPUs, NVSwitches and RDMA NICs, by their PCI addresses."""

    addresses: frozenset[str] = frozenset()
    size: int = 0  # without virtual functions, which come and go
    unlinked: frozenset[str] = frozenset()  # the physical NICs that have no link

    @property
    def working(self) -> int:
        return self.size - len(self.unlinked)

    def lacks_device_of(self, finding: Finding) -> bool:
        """Return whether the finding blames a PCI device that the host does not have."""
        addresses = addresses_of(finding)
        return bool(addresses) and self.addresses.isdisjoint(addresses)


class Check(NamedTuple):
    """What the rules found, and what the host had at that moment."""

    outcome: Outcome
    now: Moment
    policy: Policy = Policy()
    census: Census = Census()
    jobs: tuple[str, ...] = ()
    measured_from: float | None = None  # the uptime of the earlier reading of the counters

    @property
    def is_booting(self) -> bool:
        return bool(self.now.boot_id) and self.now.uptime < self.policy.thresholds.boot_grace_seconds

    def drains_for(self, finding: Finding) -> bool:
        """Return whether a finding drains the node under today's config. It may have been stored under another."""
        severity = self.policy.severities.get(finding.rule, finding.severity)
        return finding.is_alarm and self.policy.drains_for(finding._replace(severity=severity))


def check_of(views: Views, outcome: Outcome) -> Check:
    """Return the check that computed these views and gave this outcome."""
    baseline = views[History].baseline
    return Check(
        outcome,
        moment_of(views[Host].clock),
        views[Policy],
        census=views.attempt("the list of devices", lambda: _census(views)) or Census(),
        jobs=views.attempt("the list of jobs", lambda: _job_names(views[Jobs])) or (),
        measured_from=baseline.uptime if baseline else None,
    )


def addresses_of(finding: Finding) -> list[str]:
    """Return the PCI addresses of the devices that a finding blames."""
    return [name for name in finding.at_fault("device") if re.fullmatch(r"\w+:\w\w:\w\w\.\d", name)]


def _job_names(jobs: Jobs) -> tuple[str, ...]:
    """Return the ids of the running jobs.

    A recent Slurm names a job's cgroup by its SLUID, so the job's number is added, which is what people ask for.
    """
    names = []
    for job in jobs.all:
        names.append(job.id)
        if job.id.startswith("slurm:s") and job.slurm_id is not None:
            names.append(f"slurm:{job.slurm_id}")
    return tuple(names)


def _census(views: Views) -> Census:
    devices = views[Devices]
    switches = [bdf for bdf, device in views[Host].pci.assuming({}).items() if device.is_nvswitch]
    nics = [nic for nic in devices.nics if nic.bdf]
    physical = [nic for nic in nics if not (nic.pci and nic.pci.physical_function)]
    counted = {*switches, *(gpu.bdf for gpu in devices.gpus), *(nic.bdf for nic in physical)} - {None}
    unlinked = {nic.bdf for nic in physical} - {nic.bdf for nic in physical if nic.is_cabled}
    addresses = counted | {nic.bdf for nic in nics}
    return Census(frozenset(filter(None, addresses)), len(counted), frozenset(filter(None, unlinked)))
