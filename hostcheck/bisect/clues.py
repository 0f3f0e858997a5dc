"""Gathers what this host and the log of the failed run say about a job, which orders the search and explains it."""

from collections.abc import Sequence

from hostcheck.bisect.options import Need
from hostcheck.bisect.plan import Clues
from hostcheck.checking import Report
from hostcheck.collectors.job_log.log import Log
from hostcheck.rules.catalogue import rules_of
from hostcheck.rules.engine import evaluate
from hostcheck.rules.finding import Finding
from hostcheck.rules.inputs import Views
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.logs.logged import LoggedHost, LoggedJob
from hostcheck.rules.views.nccl.setups import NcclSetups
from hostcheck.rules.views.nccl.transport import TransportChoices
from hostcheck.rules.views.topology.devices import Devices

_BUILT_IN_NETWORKS = {"IB", "Socket"}


def findings_in(log: Log) -> tuple[Finding, ...]:
    """Return what `nccl --log` finds in a run's log."""
    return () if log.is_empty else evaluate(rules_of("nccl --log"), "nccl --log", Views(Policy(), log)).findings


def gather_clues(report: Report, log: Log, first_error: str, hosts: Sequence[str]) -> Clues:
    """Combine this host's report and the job's log.

    The log decides where it can, because the job may not run on this host at all.
    """
    logged = Views(log)[LoggedJob].hosts
    nics = next((list(host.devices) for host in logged if host.devices), None) or _nics_of_host(report.views)
    lacks = _lacks_by_log(logged)
    if len(nics) == 1:
        lacks.append("several NICs")
    devices = report.views[Devices]
    if devices.gpus and not hosts and not logged and devices.all_nics_seen.known and not devices.nics:
        lacks.append("RDMA")
    findings = (*report.outcome.findings, *findings_in(log))
    return Clues(nics, lacks, sorted({finding.rule for finding in findings}), first_error)


def _nics_of_host(views: Views) -> list[str]:
    def chosen() -> list[str]:
        return [nic.name for nic in views[TransportChoices].of(views[NcclSetups].all[0]).nics]

    return views.attempt("the NICs of the job", chosen) or []


def _lacks_by_log(hosts: Sequence[LoggedHost]) -> list[Need]:
    if not hosts:
        return []
    lacks: list[Need] = []
    if len(hosts) == 1 and hosts[0].spans_hosts is False:
        lacks.append("network")
    if all(host.transport == "socket" for host in hosts):
        lacks.append("RDMA")
    if all(host.networks and set(host.networks) <= _BUILT_IN_NETWORKS for host in hosts):
        lacks.append("plugin")
    return lacks
