from collections.abc import Iterable, Iterator, Sequence

from hostcheck.collectors.fact import require
from hostcheck.collectors.host import Host
from hostcheck.collectors.job.versions import Release
from hostcheck.collectors.job_log.log import Log
from hostcheck.collectors.names import matches
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Named, Subject, Unchecked, info, unchecked, warning
from hostcheck.rules.inputs import Views
from hostcheck.rules.known_bad import ANY, Entry, all_entries, is_among
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fleet.hosts import hosts_about
from hostcheck.rules.views.fleet.shared_jobs import SharedJobs
from hostcheck.rules.views.logs.logged import NEEDS_INFO, LoggedHost, LoggedJob, together
from hostcheck.rules.views.nccl.software import OF_THE_HOST, TITLES, Software, Stack
from hostcheck.rules.views.releases.conditions import CONDITIONS, OnHost
from hostcheck.rules.views.releases.known_bad import Hit, hit_in_log, hit_on_host, logged_releases
from hostcheck.rules.views.topology.devices import Devices

_BROUGHT_BY_JOBS = {"nccl", "rccl", "rocm"}
_ID, _MIXED = "known-bad-version", "mixed-hosts"


@rule(_ID, scope="config", commands=("run", "nccl"))
def in_use(
    software: Software, devices: Devices, host: Host, policy: Policy, views: Views
) -> Iterator[Finding | Unchecked]:
    """A release of a library, driver or firmware is known to do harm on a host like this one.

    Each entry of the list names its releases, its condition and its source. It is an alarm where the harm is certain
    or grave; the notes on one component fold into one. The host's own NCCL gives only notes, since most jobs bring
    theirs. An entry's id is among the finding's subjects, so a silence can name it, and a site can add entries of its
    own. docs/software.md has both.
    """
    devices.require_gpus()
    if devices.is_hypervisor:
        raise NotApplicable
    if not any(stack.releases for stack in software.stacks):
        require(host.system.kernel)  # the input shows no release at all
    entries, first = _entries(policy), software.stacks[0]
    of_host = [entry for entry in entries if _is_of_the_host(entry)]
    hits = [hit for entry in of_host if (hit := hit_on_host(entry, OnHost(first, views)))]
    yield from _answers(Named(""), hits, policy)
    for stack in software.stacks:
        if stack.setup.environment.no_prediction is None:
            yield from _of_stack(stack, [entry for entry in entries if not _is_of_the_host(entry)], policy, views)


def _entries(policy: Policy) -> list[Entry]:
    return [entry for entry in all_entries(policy.known_bad) if entry.level != "none"]


def _is_of_the_host(entry: Entry) -> bool:
    return {entry.component, *entry.beside}.issubset(OF_THE_HOST) and not entry.set and not entry.unless


def _of_stack(stack: Stack, entries: Sequence[Entry], policy: Policy, views: Views) -> Iterator[Finding | Unchecked]:
    setup = stack.setup
    if (failure := setup.environment.versions.failure) is not None and setup.is_job:
        yield unchecked(setup, failure)
    hits = [hit for entry in entries if (hit := hit_on_host(entry, OnHost(stack, views)))]
    if not setup.is_job:
        hits = [hit._replace(entry=_in_host_view(hit.entry)) for hit in hits]
    for answer in _answers(setup, hits, policy):
        yield answer._replace(scope=setup.scope) if isinstance(answer, Finding) else answer


def _in_host_view(entry: Entry) -> Entry:
    """A job may still bring another NCCL, or the setting that avoids the fault."""
    if not _BROUGHT_BY_JOBS.isdisjoint((entry.component, *entry.beside)):
        return entry._replace(level="note", assumes=" and ".join(filter(None, [entry.assumes, "jobs bring no other"])))
    return entry._replace(level="note") if entry.unless else entry


@in_use.also("nccl --log")
def logged(job: LoggedJob, log: Log, policy: Policy) -> Iterator[Finding | Unchecked]:
    hosts = [host for host in (*job.hosts, *job.strays) if logged_releases(host)]
    if not hosts:
        yield Unchecked((), "NCCL's release", NEEDS_INFO)
    model, entries = next((run.model for run in log.runs if run.model), None), _entries(policy)
    # Lines that name no host say less of the same ranks.
    named = {host.version for host in job.hosts}
    groups: dict[object, tuple[list[Hit], list[LoggedHost]]] = {}
    for host in (host for host in hosts if host in job.hosts or host.version not in named):
        releases = logged_releases(host)
        hits = [hit for entry in entries if (hit := hit_in_log(entry, host, releases, model))]
        key = tuple((hit.entry.id, hit.release.text, hit.reasons) for hit in hits)
        groups.setdefault(key, (hits, []))[1].append(host)
    for hits, members in groups.values():
        yield from _answers(together(members), hits, policy)


@in_use.also("compare")
def across_hosts(jobs: SharedJobs, policy: Policy) -> Iterator[Finding | Unchecked]:
    """The one condition that no host can see alone."""
    if not jobs.all:
        raise NotApplicable
    entries = [entry for entry in _entries(policy) if list(entry.when) == [_MIXED]]
    for job in jobs.all:
        kinds = ({report.facts.get(key) for report, _ in job.parts} - {None} for key in ("cpu_model", "gpu_id"))
        if all(len(values) < 2 for values in kinds):
            continue
        for entry in entries:
            for text, labels in job.hosts_by_value(entry.component).items():
                release = Release(text, str(job))
                if is_among(release.numbers, entry.releases):
                    hosts, hit = hosts_about([entry.id], labels), Hit(entry, release, (CONDITIONS[_MIXED].phrase,))
                    finding = _alarm(hosts, hit) if entry.level == "alarm" else _note(hosts, [hit])
                    yield finding._replace(refs=hosts.refs, scope="job")


def _answers(subject: Subject, hits: Iterable[Hit], policy: Policy) -> Iterator[Finding | Unchecked]:
    notes: dict[object, list[Hit]] = {}
    for hit in hits:
        entry = hit.entry
        if entry.level == "alarm":
            yield unchecked(subject, hit.doubts[0][1]) if hit.doubts else _alarm(subject, hit)
        is_note = entry.note_if_unsure if hit.doubts else entry.level == "note"
        if is_note:
            # A silence takes a whole finding, so an entry that one names stands alone.
            apart = entry.id if _is_named_by_silence(entry, policy) else None
            notes.setdefault((entry.component, hit.release.text, apart), []).append(hit)
    yield from (_note(subject, group) for group in notes.values())


def _is_named_by_silence(entry: Entry, policy: Policy) -> bool:
    silences = (each for each in policy.silences if each.subject != "*")
    return any(matches(_ID, each.rule) and matches(entry.id, each.subject) for each in silences)


def _alarm(subject: Subject, hit: Hit) -> Finding:
    entry = hit.entry
    return warning(
        subject,
        f"{_name(hit)} {entry.symptom}",
        evidence=[_found(hit), f"{entry.id}: {_conditions(hit)}", f"source: {entry.source}"],
        fix=_remedy([entry]),
        affects=[Named(entry.id, (entry.id,), "known-bug")],
        kind=entry.id,
    )


def _note(subject: Subject, hits: Sequence[Hit]) -> Finding:
    if len(hits) == 1:
        return _alarm(subject, hits[0])._replace(severity="info")
    entries = [hit.entry for hit in hits]
    lines = [f"{hit.entry.id}: it {hit.entry.symptom} ({_conditions(hit)}). {hit.entry.source}" for hit in hits]
    return info(
        subject,
        f"{_name(hits[0])} has {len(hits)} known faults that may apply here",
        evidence=[_found(hits[0]), *lines],
        fix=_remedy(entries),
        affects=[Named(entry.id, (entry.id,), "known-bug") for entry in entries],
        kind=entries[0].component,
    )


def _name(hit: Hit) -> str:
    return f"{TITLES[hit.entry.component]} {hit.release.text}".strip()


def _found(hit: Hit) -> str:
    return f"found in {hit.release.origin}"


def _conditions(hit: Hit) -> str:
    entry = hit.entry
    parts = ["any release" if entry.releases == ANY else f"releases {entry.releases}"]
    parts += [f"with {_listed(hit.reasons)}"] if hit.reasons else []
    supposed = [f"there is {phrase}" if phrase else "no setting avoids it" for phrase, _ in hit.doubts]
    if supposed := list(dict.fromkeys(filter(None, [*supposed, entry.assumes]))):
        parts.append(f"if {_listed(supposed)}")
    return ", ".join(parts)


def _listed(phrases: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))


def _remedy(entries: Sequence[Entry]) -> str:
    fixes = [Release(entry.fixed, "") for entry in entries if entry.fixed]
    newest = max(fixes, key=lambda release: release.numbers, default=None)
    sentences = [f"Use {TITLES[entries[0].component]} {newest.text} or later."] if newest else []
    for entry in (entry for entry in entries if entry.workaround):
        advice = entry.workaround.rstrip(".")
        if len(entries) > 1:
            sentences.append(f"{'Or, for' if entry.fixed else 'For'} {entry.id}, {advice}.")
        else:
            sentences.append(f"Or {advice}." if entry.fixed else f"{advice[0].upper()}{advice[1:]}.")
    return " ".join(sentences)
