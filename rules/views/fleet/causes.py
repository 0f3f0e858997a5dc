"""Joins the alarms of many hosts into causes, to separate a fault's source from its victims.

Each symptom is first given to the source that best explains it. Then the alarms that remain are grouped: by host, or
under no host where a switch, the network or a job as a whole is at fault.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hostcheck.collectors.names import fold, natural
from hostcheck.rules.catalogue import all_rules
from hostcheck.rules.finding import SEVERITIES, Finding, Severity
from hostcheck.rules.views.fleet.cabling import LeafGroups
from hostcheck.rules.views.fleet.hosts import Fleet, HostReport, host_list
from hostcheck.rules.views.fleet.symptoms import (
    BROKEN_LINKS,
    MOST_AMPLIFICATION,
    SAME_TIME,
    SPREADS,
    HostConnections,
    Spread,
    is_shared,
    place_of,
    rail_names,
    spreads_suffered,
)
from hostcheck.rules.views.job.model import job_title

_MOST_SOURCES_PER_LINK = 16  # keeps the join linear where many hosts are sources
_LEAST_LINKS_OF_A_SWITCH = 3  # two links can break at the same time by chance
# By symptom: what it means and what to do, if no host is its source.
_NO_SOURCE = {
    "pauses": (
        "the network sends PFC pauses to {hosts}, and no reporting host sends enough pauses to explain it",
        "Look at the switches: follow the pause counters from {switches} to the port where they start. "
        "That may be a spine, a storage server or a host that sent no report.",
    ),
    "loss": (
        "the network drops packets of {hosts}, and no reporting host has a bad link that explains it",
        "Check the drop and error counters of {switches} and their uplinks, and any host that sent no report.",
    ),
    "tcp": (
        "{job} uses TCP on {hosts}, and none of them shows why",
        "One host without RDMA puts a whole job on TCP, so check any of its hosts that sent no report. "
        "Otherwise restart the job with NCCL_DEBUG=INFO and NCCL_NET=IB, and read its log with `hostcheck nccl --log`.",
    ),
}
_SWITCH = (
    "the links of {hosts} to {switches} failed together, so the switch is the likely cause",
    "Check the log, power and uplinks of {switches} before you touch any host or cable.",
)


class RootCause(NamedTuple):
    """One fault, with every alarm that it explains."""

    rule: str
    host: str | None  # None if no host is the source
    severity: Severity  # the gravest of all its alarms
    subjects: tuple[str, ...]
    summary: str
    fix: str
    findings: tuple[Finding, ...]  # the source's own alarms
    victims: Mapping[str, Sequence[Finding]]  # by host, the alarms that only follow from it
    jobs: tuple[str, ...] = ()  # the ids of the jobs on its hosts
    echoes: tuple[Finding, ...] = ()  # the source's other alarms that follow from it


class _Alarm(NamedTuple):
    """One finding of one host."""

    place: HostConnections
    finding: Finding
    start: float
    end: float

    def is_at_the_time_of(self, other: "_Alarm") -> bool:
        return self.start - SAME_TIME <= other.end and other.start - SAME_TIME <= self.end


def find_causes(fleet: Fleet, alarms_by_host: Mapping[str, Sequence[Finding]], cabling: LeafGroups) -> list[RootCause]:
    """Return the causes of the hosts' alarms, the gravest first. Every alarm belongs to exactly one cause."""
    places = _places(fleet, cabling)
    alarms: list[_Alarm] = []
    suffered: list[list[Spread]] = []
    for report in fleet.reports:
        place, own = places[report.label], [fault for fault in alarms_by_host.get(report.label, ()) if fault.is_alarm]
        for finding in own:
            alarms.append(_Alarm(place, finding, *_interval(finding, report)))
            suffered.append(spreads_suffered(finding, place, own))
    sources: dict[int, int] = {}  # by the position of a symptom in `alarms`, that of its source
    for spread in SPREADS:
        sources |= _sources_of_symptoms(spread, alarms, suffered, sources)
    roots = [position for position in range(len(alarms)) if position not in sources]
    causes = []
    symptoms: dict[int, list[_Alarm]] = {}
    for position in sources:
        root = position
        while root in sources:
            root = sources[root]
        symptoms.setdefault(root, []).append(alarms[position])
    for wording, members in _groups(roots, alarms, suffered, places):
        explained = [symptom for position in members for symptom in symptoms.get(position, ())]
        causes.append(_cause([alarms[position] for position in members], explained, wording))
    return sorted(causes, key=_gravity)


def _gravity(cause: RootCause) -> tuple[object, ...]:
    return -SEVERITIES.index(cause.severity), -len(cause.victims), natural(cause.host or ""), cause.rule


def _places(fleet: Fleet, cabling: LeafGroups) -> dict[str, HostConnections]:
    """Place each NIC in the network. A link that is down shows no switch, so it gets its rail's usual one."""
    places = {host.label: place_of(host.label, host.job_releases.values(), host.cables) for host in fleet.reports}
    for pod in cabling.all:
        for report, cables in (host for alike in pod.hosts.values() for host in alike):
            pairs = zip(cables, pod.leaves, strict=True)
            if usual := {cable[1].partition(":")[0]: leaf for cable, leaf in pairs if cable and not cable[2]}:
                places[report.label] = places[report.label]._replace(
                    switches={**places[report.label].switches, **usual}
                )
    return places


def _interval(finding: Finding, report: HostReport) -> tuple[float, float]:
    """Return when a fault stood. One that is no event may have stood for any time before its report."""
    if report.time is None:
        return float("-inf"), float("inf")
    rule = all_rules().get(finding.rule)
    start = report.time if rule and rule.is_event else float("-inf")
    return finding.first_seen or start, finding.last_seen or report.time


def _sources_of_symptoms(
    spread: Spread, alarms: Sequence[_Alarm], suffered: Sequence[Sequence[Spread]], known: Mapping[int, int]
) -> dict[int, int]:
    """Return the best source of each symptom that this spread explains, and that has no source yet."""
    unexplained = [position for position in range(len(alarms)) if position not in known]
    candidates = [at for at in unexplained if spread.is_source(alarms[at].finding) and spread not in suffered[at]]
    by_link: dict[str, list[int]] = {}
    for position in sorted(candidates, key=lambda at: (alarms[at].end, alarms[at].finding.weight), reverse=True):
        place, finding, *_ = alarms[position]
        for link in spread.links(place, finding, "source"):
            for key in (link, f"{link} from {place.host}"):
                if len(by_link.setdefault(key, [])) < _MOST_SOURCES_PER_LINK:
                    by_link[key].append(position)
    found = {}
    for position in unexplained:
        if not by_link or spread not in suffered[position]:
            continue
        victim = alarms[position]
        links = spread.links(victim.place, victim.finding, "victim")
        links += [f"{link} from {victim.place.host}" for link in links]
        reaching = sorted({source for link in links for source in by_link.get(link, ())})
        reaching = [source for source in reaching if victim.is_at_the_time_of(alarms[source])]
        if reaching and not _are_too_weak([alarms[source].finding for source in reaching], victim.finding):
            found[position] = max(reaching, key=lambda source: _likelihood(spread, alarms[source], victim))
    return found


def _are_too_weak(sources: Sequence[Finding], symptom: Finding) -> bool:
    """True if the sources' peaks are too low to explain the victim's. Peaks compare only within one rule."""
    if symptom.peak is None or any(source.rule != symptom.rule or source.peak is None for source in sources):
        return False
    return symptom.peak > MOST_AMPLIFICATION * sum(source.peak or 0 for source in sources)


def _likelihood(spread: Spread, source: _Alarm, victim: _Alarm) -> tuple[object, ...]:
    """Rank the sources that reach a victim: the closest is the likeliest, and then the gravest."""
    shared = set(rail_names(source.place, source.finding)).intersection(rail_names(victim.place, victim.finding))
    is_on_its_switch = any(name.startswith("switch ") for name in shared)
    is_in_its_job = not set(source.place.jobs.values()).isdisjoint(victim.place.jobs.values())
    is_here = source.place.host == victim.place.host
    likely_rule = -spread.sources.index(source.finding.rule)
    return is_on_its_switch, is_in_its_job, bool(shared), is_here, likely_rule, source.finding.weight


Wording = tuple[str, str] | None  # the summary and the fix of a cause that has no host. None if it has one


def _groups(
    roots: Sequence[int],
    alarms: Sequence[_Alarm],
    suffered: Sequence[Sequence[Spread]],
    places: Mapping[str, HostConnections],
) -> Iterator[tuple[Wording, list[int]]]:
    """Group the alarms that have no source, and yield each group with its wording."""
    left = dict.fromkeys(roots)
    for members in (*_of_a_switch(roots, alarms, places), *_of_a_whole_job(roots, alarms, suffered, places)):
        is_link = alarms[members[0]].finding.rule in BROKEN_LINKS
        yield _SWITCH if is_link else ("{job} on {hosts}: {what}", "{advice}"), members
        for position in members:
            del left[position]
    of_hosts: dict[tuple[str, str], list[int]] = {}
    of_nobody: dict[tuple[str, str], list[int]] = {}
    for position in left:
        place, finding, *_ = alarms[position]
        if is_shared(finding, suffered[position]):
            of_nobody.setdefault((finding.rule, "" if suffered[position] else finding.kind), []).append(position)
        else:
            of_hosts.setdefault((place.host, finding.rule), []).append(position)
    yield from ((None, members) for members in of_hosts.values())
    for positions in of_nobody.values():
        symptom = suffered[positions[0]][0].symptom if suffered[positions[0]] else ""
        for members in _connected(positions, alarms):
            yield _NO_SOURCE.get(symptom, ("{hosts}: {what}", "{advice}")), members


def _of_a_switch(
    roots: Sequence[int], alarms: Sequence[_Alarm], places: Mapping[str, HostConnections]
) -> Iterator[list[int]]:
    """Yield the broken links of each switch on which most hosts have one at the same time."""
    hosts_on = Counter(switch for place in places.values() for switch in set(place.switches.values()))
    broken: dict[str, list[int]] = {}
    for position in roots:
        place, finding, *_ = alarms[position]
        nics = place.rails_of(finding) if finding.rule in BROKEN_LINKS[:2] else []
        if nics and (switch := place.switches[nics[0]]):
            broken.setdefault(switch, []).append(position)
    for switch, positions in broken.items():
        for members in _by_time(positions, alarms):
            count = len({alarms[position].place.host for position in members})
            if count >= _LEAST_LINKS_OF_A_SWITCH and count * 2 > hosts_on[switch]:
                yield members


def _of_a_whole_job(
    roots: Sequence[int],
    alarms: Sequence[_Alarm],
    suffered: Sequence[Sequence[Spread]],
    places: Mapping[str, HostConnections],
) -> Iterator[list[int]]:
    """Yield the faults that a job has on all its hosts, such as a setting in its environment."""
    hosts_of = Counter(key for place in places.values() for key in set(place.jobs.values()))
    alike: dict[tuple[object, ...], list[int]] = {}
    for position in roots:
        place, finding, *_ = alarms[position]
        is_the_jobs = finding.scope == "job" and not suffered[position] and not finding.at_fault("rank")
        if is_the_jobs and len(jobs := set(place.jobs_of(finding))) == 1:
            alike.setdefault((jobs.pop(), finding.rule, finding.at_fault("topic")), []).append(position)
    for (key, *_), members in alike.items():
        if 1 < hosts_of[str(key)] == len({alarms[position].place.host for position in members}):
            yield members


def _by_time(positions: Iterable[int], alarms: Sequence[_Alarm]) -> list[list[int]]:
    """Split alarms into runs that overlap in time."""
    runs: list[list[int]] = []
    end = float("-inf")
    for position in sorted(positions, key=lambda at: alarms[at].start):
        if not runs or alarms[position].start - SAME_TIME > end:
            runs.append([])
        runs[-1].append(position)
        end = max(end, alarms[position].end)
    return runs


def _connected(positions: Sequence[int], alarms: Sequence[_Alarm]) -> Iterator[list[int]]:
    """Split alarms into groups that share a job or, unless they are a job's, a switch, and that overlap in time."""
    by_link: dict[str, list[int]] = {}
    links: dict[int, list[str]] = {}
    for position in positions:
        place, finding, *_ = alarms[position]
        links[position] = [f"job {key}" for key in place.jobs_of(finding)] + [f"host {place.host}"]
        if finding.scope != "job":
            links[position] += [f"switch {switch}" for switch in place.switches.values() if switch] or ["no switch"]
        for link in links[position]:
            by_link.setdefault(link, []).append(position)
    for first in positions:
        members, waiting = [], [first]
        while waiting:
            position = waiting.pop()
            if position in links:
                members.append(position)
                waiting += [other for link in links.pop(position) for other in by_link.pop(link, ())]
        yield from _by_time(sorted(members), alarms)


def _cause(members: Sequence[_Alarm], symptoms: Sequence[_Alarm], wording: Wording) -> RootCause:
    lead = max(members, key=lambda alarm: alarm.finding.weight).finding
    host = None if wording else members[0].place.host
    victims: dict[str, list[Finding]] = {}
    for alarm in (*members, *symptoms):
        if alarm.place.host != host:
            victims.setdefault(alarm.place.host, []).append(alarm.finding)
    jobs = _job_ids((*members, *symptoms))
    subjects = [name for alarm in members for name in alarm.finding.at_fault("device", "job", "rank")]
    summary, fix = lead.summary, lead.advice
    if wording:
        nics = sorted({nic for alarm in members for nic in alarm.place.rails_of(alarm.finding)})
        switches = {alarm.place.switches[nic] for alarm in members for nic in alarm.place.rails_of(alarm.finding)}
        subjects = sorted(filter(None, switches), key=natural) + nics or subjects
        hosts = host_list({alarm.place.host for alarm in members})
        words = {
            "hosts": f"{hosts} (on {fold(nics)})" if nics else hosts,
            "switches": host_list(filter(None, switches)) or "their switches",
            "job": job_title(jobs[0]) if len(jobs) == 1 else "the job",
        }
        summary, fix = (text.format(what=lead.what, advice=lead.advice, **words) for text in wording)
    elif alike := [alarm.finding.label for alarm in members if alarm.finding is not lead and alarm.finding.label]:
        summary += f" (also on {fold(alike)})"
    severity = max((alarm.finding.severity for alarm in (*members, *symptoms)), key=SEVERITIES.index)
    own = tuple(alarm.finding for alarm in members if host)
    echoes = tuple(alarm.finding for alarm in symptoms if alarm.place.host == host)
    in_order = {name: victims[name] for name in sorted(victims, key=natural)}
    return RootCause(
        lead.rule, host, severity, tuple(dict.fromkeys(subjects)), summary, fix, own, in_order, jobs, echoes
    )


def _job_ids(alarms: Iterable[_Alarm]) -> tuple[str, ...]:
    """Return one id for each job. Outside Slurm, a job has another id on each host."""
    ids: dict[str, str] = {}
    for place, finding, *_ in alarms:
        keys = place.jobs_of(finding)
        for job_id, key in place.jobs.items():
            if key in keys:
                ids.setdefault(key, job_id)
    return tuple(ids.values())
