"""Turns the signatures in a job's log into findings, and gives each rule that the table names a check for its rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from hostcheck.collectors.job_log.log import Line
from hostcheck.collectors.job_log.signatures import LOST_PEER, SIGNATURES, Signature
from hostcheck.collectors.names import fold
from hostcheck.rules.catalogue import NotApplicable, Rule
from hostcheck.rules.finding import Finding, Named, critical, info, warning
from hostcheck.rules.views.logs.attempts import Attempts
from hostcheck.rules.views.logs.logged import LoggedHost, LoggedJob, together

MOST_QUOTED = 3
LEAST_SHARE_FOR_A_PEER = 2 / 3  # of the hosts whose errors name any peer


def reported_signatures(job: LoggedJob, attempts: Attempts) -> list[Signature]:
    """Return the signatures in the log that get a finding: not those that only follow from another error."""
    seen = {note.kind for host in job.everyone for note in host.lines}
    if attempts.has_own_error:
        seen.difference_update(LOST_PEER)
    return [
        signature
        for signature in SIGNATURES
        if signature.name in seen and signature.rule and signature.report != "evidence"
        if seen.isdisjoint(signature.follows)
    ]


def finding_of(signature: Signature, job: LoggedJob) -> Finding:
    """Return the finding about the peer that the signature's lines point at, or else the hosts that printed them."""
    if finding := finding_about_peer(signature, job):
        return finding
    hosts = [host for host in job.everyone if host.first(signature.name)]
    make = info if signature.report == "note" else critical if signature.is_fatal else warning
    from hostcheck.rules.views.logs.signature_advice import fix_for  # Every command loads this module.

    return make(
        together(hosts),
        signature.meaning,
        evidence=_evidence(signature, hosts),
        fix=fix_for(signature, hosts[0], job),
        commands=filter(None, [signature.command]),
        scope=signature.scope,
        kind=signature.name,
    )


def finding_about_peer(signature: Signature, job: LoggedJob) -> Finding | None:
    """Return a finding about the one peer that most hosts' messages name, by its start-up address or its name."""
    names = {address: host.name for host in job.hosts if host.is_named for address in host.values("address")}
    names |= {host.name: host.name for host in job.hosts if host.is_named}
    reporters: dict[str, dict[str, Line]] = {}  # by peer, each host's line
    for host in job.hosts:
        for note, line in host.lines.items():
            if note.kind == signature.name and note.value:
                peer = names.get(note.value) or names.get(note.value.partition(".")[0], note.value)
                if peer != host.name:
                    reporters.setdefault(peer, {}).setdefault(host.name, line)
    ranked = Counter({peer: len(hosts) for peer, hosts in reporters.items()}).most_common(2)
    if not ranked or ranked[0][1] < 2 or (len(ranked) > 1 and ranked[0][1] == ranked[1][1]):
        return None
    peer, count = ranked[0]
    if count < LEAST_SHARE_FOR_A_PEER * len(set().union(*reporters.values()) - {peer}):
        return None
    is_peer_alive = signature.scope in ("config", "node")
    return critical(
        Named(peer, (peer,), "host"),
        f"the errors of {count} other hosts point at this peer: "
        + (signature.meaning if is_peer_alive else "it died, or cannot be reached"),
        evidence=[f"reported by {fold(reporters[peer])}", *list(reporters[peer].values())[:MOST_QUOTED]],
        fix="Look for an earlier error in its log. If there is none, check its ports, MTU, routes and firewall. "
        "Run this on that host:",
        commands=["hostcheck run"],
        scope=signature.scope,
        kind=signature.name,
    )


def _evidence(signature: Signature, hosts: list[LoggedHost]) -> Iterator[object]:
    yield from sorted(filter(None, (host.first(signature.name) for host in hosts)))[:MOST_QUOTED]
    if signature.name in ("queue-pair", "retries"):
        for host in hosts[:MOST_QUOTED]:
            if "/IB" in (ports := " ".join(host.values("devices"))) and "/RoCE" in ports:
                yield f"it uses both InfiniBand and RoCE ports, which cannot reach each other: {host.first('devices')}"
    yield from filter(None, [hosts[0].first(*signature.see_also)])


def add_checks(rules: Mapping[str, Rule]) -> None:
    """Give each rule that the table names a check that reports its signatures."""
    for rule_id in dict.fromkeys(signature.rule for signature in SIGNATURES):
        if rule_id:
            rules[rule_id].also("nccl --log")(_check_for(rule_id))


def _check_for(rule_id: str) -> Callable[[LoggedJob, Attempts], Iterator[Finding]]:
    def check(job: LoggedJob, attempts: Attempts) -> Iterator[Finding]:
        signatures = [signature for signature in reported_signatures(job, attempts) if signature.rule == rule_id]
        if not signatures:
            raise NotApplicable
        for signature in signatures:
            yield finding_of(signature, job)

    return check
