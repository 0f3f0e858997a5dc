"""The table of symptoms: which findings can be the result of a fault elsewhere, and how far each such fault reaches.

`compare` and `job` join findings by this table. The metrics export the same roles and links, for the alerts.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from hostcheck.rules.finding import LOCAL_REASON, Finding

Role = Literal["source", "victim"]
# Seconds by which two findings may be apart and still be one incident. Hosts are not all checked at the same moment.
SAME_TIME = 600
MOST_AMPLIFICATION = 5  # A source that pauses for a short time cannot keep other hosts paused for a long time.


class HostConnections(NamedTuple):
    """How one host is connected to others."""

    host: str
    jobs: Mapping[str, str]  # by the id of each job here, the key that it has on all its hosts
    switches: Mapping[str, str | None]  # by NIC, its switch

    def jobs_of(self, finding: Finding) -> list[str]:
        """Return the keys of the jobs that a finding names, or else of all the host's jobs."""
        named = [self.jobs[name] for name in finding.named("job", "process") if name in self.jobs]
        return named or list(self.jobs.values())

    def rails_of(self, finding: Finding) -> list[str]:
        """Return the NICs that a finding is about."""
        return [name for name in finding.at_fault("device") if name in self.switches]


def place_of(host: str, jobs: Iterable[Mapping[str, str]], cables: Iterable[Sequence[str | None]]) -> HostConnections:
    """Return a host's place, from the `jobs` and `cables` of its inventory."""
    switches = {str(rail).partition(":")[0]: switch for _, rail, switch, _ in cables}
    return HostConnections(host, {job["id"]: job["key"] for job in jobs if "key" in job}, switches)


def _or_unknown(links: Iterable[str], role: Role, what: str) -> list[str]:
    """Add the links by which a host that shows none can still be joined with every host in the other role."""
    other = "victim" if role == "source" else "source"
    return [*(list(links) or [f"{role} with no known {what}"]), f"{other} with no known {what}"]


def _same_device(place: HostConnections, finding: Finding, role: Role) -> list[str]:
    return [f"{place.host} {name}" for name in place.rails_of(finding)]


def _same_job(place: HostConnections, finding: Finding, role: Role) -> list[str]:
    return [f"job {key}" for key in place.jobs_of(finding)] or [f"host {place.host}"]


def _same_fabric(place: HostConnections, finding: Finding, role: Role) -> list[str]:
    """Link hosts on the same fabric. Pauses spread from switch to switch, so they also reach other jobs."""
    switches = dict.fromkeys(f"switch {switch}" for switch in place.switches.values() if switch)
    return [*(f"job {key}" for key in place.jobs.values()), *_or_unknown(switches, role, "switch")]


def _same_rail_of_a_job(place: HostConnections, finding: Finding, role: Role) -> list[str]:
    """Link hosts on one rail of a job, even a dead job. A broken link loses only the packets on its own rail."""
    links = []
    for job in _or_unknown((f"job {key}" for key in place.jobs.values()), role, "job"):
        links += [f"{job} on {rail}" for rail in rail_names(place, finding)]
    return links


def rail_names(place: HostConnections, finding: Finding) -> list[str]:
    """Return what a finding's rail may be called on another host: its NIC's name, and its switch."""
    nics = place.rails_of(finding)
    return [*nics, *(f"switch {switch}" for nic in nics if (switch := place.switches[nic]))]


class Spread(NamedTuple):
    """One way in which a fault gives findings elsewhere."""

    symptom: str
    victims: tuple[str, ...]  # rules
    sources: tuple[str, ...]  # rules, the likeliest first
    # A source reaches a victim if they have one of these strings in common.
    links: Callable[[HostConnections, Finding, Role], list[str]]
    # Where a rule is in both lists, this is true of the findings that can be sources.
    starts_here: Callable[[Finding], bool] = lambda finding: True

    def is_source(self, finding: Finding) -> bool:
        return finding.rule in self.sources and (finding.rule not in self.victims or self.starts_here(finding))


def _is_the_hosts_own(finding: Finding) -> bool:
    return finding.scope == "node"


def _has_local_reason(finding: Finding) -> bool:
    return LOCAL_REASON in finding.named("topic") or bool(finding.at_fault("rank"))


BROKEN_LINKS = ("rdma-port-down", "rdma-link-flapping", "rdma-link-errors", "rdma-link-marginal")
_STOPS_A_JOB = ("device-missing", "gpu-errors", "gpu-driver-unresponsive", *BROKEN_LINKS[:2])
STOPPED = ("job-stalled", "job-failed", "job-rendezvous-stuck", "nccl-job-hung")
SPREADS = (
    Spread("link", BROKEN_LINKS[2:], BROKEN_LINKS[1:], _same_device),
    Spread("pauses", ("pfc-storm",), ("pfc-storm",), _same_fabric, _is_the_hosts_own),
    Spread("loss", ("rdma-transport-errors",), (*BROKEN_LINKS[:3], "roce-lossless-drops"), _same_rail_of_a_job),
    Spread("loss by pauses", ("rdma-transport-errors",), ("pfc-storm",), _same_fabric),
    Spread(
        "tcp",
        ("nccl-tcp-fallback-live",),
        ("nccl-tcp-fallback", "nccl-tcp-fallback-live"),
        _same_job,
        _has_local_reason,
    ),
    Spread("idle rails", ("gpu-nic-traffic-imbalance",), ("rdma-port-down", "nccl-hca-selection"), _same_job),
    Spread("stall", STOPPED, (*_STOPS_A_JOB, *STOPPED), _same_job, _has_local_reason),
)


def spreads_suffered(finding: Finding, place: HostConnections, alarms: Sequence[Finding]) -> list[Spread]:
    """Return the ways in which an alarm may be a symptom, or none if it is a fault of its own.

    `alarms` are all those of its host. A possible source is a symptom too if its host has a likelier source for it.
    """

    def has_likelier_source(spread: Spread) -> bool:
        likelier = spread.sources[: spread.sources.index(finding.rule)]
        links = set(spread.links(place, finding, "victim"))
        sources = (other for other in alarms if other.rule in likelier and spread.is_source(other))
        return any(links.intersection(spread.links(place, other, "source")) for other in sources)

    spreads = (spread for spread in SPREADS if finding.rule in spread.victims)
    return [spread for spread in spreads if not spread.is_source(finding) or has_likelier_source(spread)]


def is_shared(finding: Finding, suffered: Sequence[Spread]) -> bool:
    """True if an alarm that no source explains is a fault of the network or of a job, and not of its host."""
    is_the_networks = finding.scope == "network" and finding.rule != "rail-miscabled"
    return is_the_networks or any(not spread.is_source(finding) for spread in suffered)
