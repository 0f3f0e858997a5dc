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


class Check(NamedTuple):
    """What the rules found, and what the host had at that moment."""

    outcome: Outcome
    now: Moment
    policy: Policy = Policy()
    devices: frozenset[str] = frozenset()  # the PCI addresses of the GPUs, NVSwitches and physical RDMA NICs
    jobs: tuple[str, ...] = ()
    measured_from: float | None = None  # the uptime of the earlier reading of the counters

    @property
    def is_booting(self) -> bool:
        return bool(self.now.boot_id) and self.now.uptime < self.policy.thresholds.boot_grace_seconds

    def lacks_device_of(self, finding: Finding) -> bool:
        """Return whether the finding blames a PCI device that the host does not have."""
        addresses = addresses_of(finding)
        return bool(addresses) and self.devices.isdisjoint(addresses)


def check_of(views: Views, outcome: Outcome) -> Check:
    """Return the check that computed these views and gave this outcome."""
    baseline = views[History].baseline
    return Check(
        outcome,
        moment_of(views[Host].clock),
        views[Policy],
        devices=views.attempt("the list of devices", lambda: _addresses(views)) or frozenset(),
        jobs=views.attempt("the list of jobs", lambda: tuple(job.id for job in views[Jobs].all)) or (),
        measured_from=baseline.uptime if baseline else None,
    )


def addresses_of(finding: Finding) -> list[str]:
    """Return the PCI addresses of the devices that a finding blames."""
    return [name for name in finding.at_fault("device") if re.fullmatch(r"\w+:\w\w:\w\w\.\d", name)]


def _addresses(views: Views) -> frozenset[str]:
    devices = views[Devices]
    found = [gpu.bdf for gpu in devices.gpus]
    found += [(nic.pci and nic.pci.physical_function) or nic.bdf for nic in devices.nics]
    found += [bdf for bdf, device in views[Host].pci.assuming({}).items() if device.is_nvswitch]
    return frozenset(filter(None, found))
