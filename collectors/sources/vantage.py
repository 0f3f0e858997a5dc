"""Detects where hostcheck runs: on the host, in a container or in a pod. A snapshot records the answer."""

from typing import Any, NamedTuple, NoReturn

from hostcheck.collectors.sources.base import Source, keep_lines
from hostcheck.collectors.sources.query import Query

NO_PROCESSES = "this container is not in the host's pid namespace"
NO_NETWORK = "this container is not in the host's network namespace"


class Vantage(NamedTuple):
    """Where hostcheck runs, and what it cannot see from there. The defaults describe a run on the host itself."""

    has_host_root: bool = False  # from a container, by --host-root
    is_confined_to_pod: bool = False  # from a pod, whose files are its image's
    lacks_processes: bool = False
    lacks_network: bool = False


def _not_by_host_root() -> NoReturn:
    raise FileNotFoundError(2, "")


VANTAGE = Query("vantage", _not_by_host_root)


def read_vantage(source: Source) -> Vantage:
    def by_host_root(shared: Any) -> Vantage:
        return Vantage(True, False, not shared["processes"], not shared["network"])

    if (vantage := source.query(VANTAGE).map_json(by_host_root)).known:
        return vantage.value
    has_token = source.exists("/var/run/secrets/kubernetes.io").or_none()
    has_kubelets_hosts = source.text("/etc/hosts", keep_lines("# Kubernetes-managed"), limit=64).or_none()
    return Vantage(is_confined_to_pod=bool(has_token or has_kubelets_hosts))
