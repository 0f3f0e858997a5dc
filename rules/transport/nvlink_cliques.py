"""`nvlink-domain-unavailable` across hosts: a job whose hosts are in different NVLink cliques."""

from collections.abc import Iterator, Mapping

from hostcheck.rules.catalogue import NotApplicable
from hostcheck.rules.finding import Finding, Named, Unchecked, info, warning
from hostcheck.rules.odd_ones import group_by, usual_value
from hostcheck.rules.transport.nvlink_domain import lacks_imex
from hostcheck.rules.views.fleet.hosts import Fleet, host_list


@lacks_imex.also("compare", "job")
def in_another_clique(fleet: Fleet) -> Iterator[Finding | Unchecked]:
    racks: dict[tuple[str, str], dict[str, str]] = {}  # by job and domain, each host's clique
    for report in fleet.reports:
        for part in report.job_releases.values():
            if "nvlink_domain" in part:
                hosts = racks.setdefault((part.get("key", ""), part["nvlink_domain"]), {})
                hosts[report.label] = part.get("nvlink_clique", "")
    if not racks:
        raise NotApplicable
    for cliques in racks.values():
        if len(hosts_by_clique := group_by(cliques, cliques.get)) > 1:
            yield _split(hosts_by_clique)


def _split(hosts_by_clique: Mapping[str, list[str]]) -> Finding:
    usual = usual_value(hosts_by_clique)
    odd = tuple(host for clique, hosts in hosts_by_clique.items() if clique != usual for host in hosts)
    return (info if usual is None else warning)(
        Named(host_list(odd), odd, "host"),
        "the job's hosts in this rack are in different NVLink cliques, so traffic between them uses the NICs",
        evidence=[f"clique {clique}: {host_list(hosts)}" for clique, hosts in hosts_by_clique.items()],
        fix="Put the hosts into one NVLink partition on the rack's switches, or keep each job within one clique.",
        kind="clique",
    )
