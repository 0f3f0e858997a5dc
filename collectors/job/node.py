"""Collects what NCCL would find on the host itself, and detects when that predicts nothing about jobs."""

from collections.abc import Mapping

from hostcheck.collectors.fact import Cause, Fact, Known, Unknown
from hostcheck.collectors.job.nccl import Asked, NcclEnvironment, has_only_amd_gpus, read_environment
from hostcheck.collectors.job.nccl_settings import Setting, Settings
from hostcheck.collectors.job.process import Process
from hostcheck.collectors.job.processes import Processes
from hostcheck.collectors.job.versions import Release
from hostcheck.collectors.machine.pci import PciTree
from hostcheck.collectors.machine.system import System
from hostcheck.collectors.machine.tools.collect_env import COLLECT_ENV, ORIGIN, Environment
from hostcheck.collectors.sources.base import Source
from hostcheck.collectors.sources.vantage import NO_NETWORK, NO_PROCESSES

ON_A_NODE = Unknown("kubelet", Cause.ON_A_NODE)
_IN_A_POD = Unknown("this pod", "a pod's files are not the node's (use --host-root, or nccl for the pod itself)")


def read_own_environment(
    source: Source, system: System, pci: Fact[PciTree], own_process: Process, processes: Processes, asked: Asked
) -> NcclEnvironment:
    variables = {} if asked.pid else asked.variables
    environment = read_environment(source, own_process, (), has_only_amd_gpus(source, pci), variables)
    if not environment.settings.known and (report := source.stored(COLLECT_ENV)).known:
        return _as_reported(environment, report.value, variables)
    vantage = system.vantage
    if asked.is_job and not asked.pid and not vantage.has_host_root:
        return environment
    if vantage.lacks_processes or processes.is_node.or_none():
        why = Unknown("--host-root", NO_PROCESSES) if vantage.lacks_processes else ON_A_NODE
        settings = environment.settings.map(_without_files)
        return environment._replace(settings=settings, found_version=None, no_prediction=why)
    if vantage.lacks_network:
        return environment._replace(no_prediction=Unknown("--host-root", NO_NETWORK))
    return environment._replace(no_prediction=_IN_A_POD if vantage.is_confined_to_pod else None)


def _as_reported(environment: NcclEnvironment, report: Environment, extra: Mapping[str, str]) -> NcclEnvironment:
    """Add the releases and variables of a pasted `collect_env`. PyTorch's own report shows no variables."""
    facts = {"nccl": report.nccl, "rocm": report.rocm}
    releases = {component: Release(fact.value, fact.origin) for component, fact in facts.items() if fact.known}
    environment = environment._replace(versions=environment.versions._replace(releases=releases))
    if "nccl" in releases:
        environment = environment._replace(found_version=releases["nccl"].numbers)
    if not report.variables:
        return environment
    values = {name: Setting(name, value, ORIGIN) for name, value in report.variables.items()}
    values |= {name: Setting(name, value, "--env") for name, value in extra.items()}
    settings = Settings(values, f"/etc/{environment.library.conf_file}", library=environment.library)
    return environment._replace(settings=Known(settings, ORIGIN))


def _without_files(settings: Settings) -> Settings:
    """Drop the settings that come from files, because no pod reads the node's nccl.conf."""
    variables = {name: setting for name, setting in settings.values.items() if not setting.file}
    return Settings(variables, "the pods' env", library=settings.library)
