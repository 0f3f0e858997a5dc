from collections.abc import Iterable, Iterator, Sequence

from hostcheck.collectors.fact import require
from hostcheck.collectors.host import Host
from hostcheck.collectors.job.versions import Release
from hostcheck.collectors.names import matches
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Named, Subject, Unchecked, info, unchecked, warning
from hostcheck.rules.inputs import Views
from hostcheck.rules.known_bad import ANY, Entry, all_entries
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.nccl.software import OF_THE_HOST, TITLES, Software, SoftwareVersions
from hostcheck.rules.views.releases.conditions import OnHost
from hostcheck.rules.views.releases.known_bad import Hit, hit_on_host
from hostcheck.rules.views.topology.devices import Devices

_BROUGHT_BY_JOBS = {"nccl", "rccl", "rocm"}
_ID = "known-bad-version"


@rule(_ID, scope="config", commands=("run", "nccl"))
def in_use(
    software: Software, devices: Devices, host: Host, policy: Policy, views: Views
) -> Iterator[Finding | Unchecked]:
    """A release of a library, driver or firmware has a known bug that affects this host.

    Each entry in the list has its releases, its condition and its source. Certain or serious harm is an alarm. The
    notes about one component are merged. The host's own NCCL gives only notes, because most jobs bring their own.
    docs/config.md shows how to silence an entry by its id, and how to add entries.
    """
    devices.require_gpus()
    if devices.is_hypervisor:
        raise NotApplicable
    if not any(stack.releases for stack in software.stacks):
        require(host.system.kernel)  # the input shows no release at all
    entries, first = entries_in_force(policy), software.stacks[0]
    of_host = [entry for entry in entries if _is_of_the_host(entry)]
    hits = [hit for entry in of_host if (hit := hit_on_host(entry, OnHost(first, views)))]
    yield from answers_for(Named(""), hits, policy)
    for stack in software.stacks:
        if stack.setup.environment.no_prediction is None:
            yield from _of_stack(stack, [entry for entry in entries if not _is_of_the_host(entry)], policy, views)


def entries_in_force(policy: Policy) -> list[Entry]:
    return [entry for entry in all_entries(policy.known_bad) if entry.level != "none"]


def _is_of_the_host(entry: Entry) -> bool:
    return {entry.component, *entry.beside}.issubset(OF_THE_HOST) and not entry.set and not entry.unless


def _of_stack(
    stack: SoftwareVersions, entries: Sequence[Entry], policy: Policy, views: Views
) -> Iterator[Finding | Unchecked]:
    setup = stack.setup
    if (failure := setup.environment.versions.failure) is not None and setup.is_job:
        yield unchecked(setup, failure)
    hits = [hit for entry in entries if (hit := hit_on_host(entry, OnHost(stack, views)))]
    if not setup.is_job:
        hits = [hit._replace(entry=_in_host_view(hit.entry)) for hit in hits]
    for answer in answers_for(setup, hits, policy):
        yield answer._replace(scope=setup.scope) if isinstance(answer, Finding) else answer


def _in_host_view(entry: Entry) -> Entry:
    """Adjust a hit for the host alone, where a job may still bring another NCCL or a setting that avoids the bug."""
    if not _BROUGHT_BY_JOBS.isdisjoint((entry.component, *entry.beside)):
        return entry._replace(
            level="note", assumes=" and ".join(filter(None, [entry.assumes, "jobs do not bring their own"]))
        )
    return entry._replace(level="note") if entry.unless else entry


def answers_for(subject: Subject, hits: Iterable[Hit], policy: Policy) -> Iterator[Finding | Unchecked]:
    notes: dict[object, list[Hit]] = {}
    for hit in hits:
        entry = hit.entry
        if entry.level == "alarm":
            yield unchecked(subject, hit.doubts[0][1]) if hit.doubts else alarm_for(subject, hit)
        is_note = entry.note_if_unsure if hit.doubts else entry.level == "note"
        if is_note:
            # A silence hides a whole finding, so a silenced entry gets a finding of its own.
            apart = entry.id if _is_named_by_silence(entry, policy) else None
            notes.setdefault((entry.component, hit.release.text, apart), []).append(hit)
    yield from (note_for(subject, group) for group in notes.values())


def _is_named_by_silence(entry: Entry, policy: Policy) -> bool:
    silences = (each for each in policy.silences if each.subject != "*")
    return any(matches(_ID, each.rule) and matches(entry.id, each.subject) for each in silences)


def alarm_for(subject: Subject, hit: Hit) -> Finding:
    entry = hit.entry
    return warning(
        subject,
        f"{_name(hit)} {entry.symptom}",
        evidence=[_found(hit), f"{entry.id}: {_conditions(hit)}", f"source: {entry.source}"],
        fix=_remedy([entry]),
        affects=[Named(entry.id, (entry.id,), "known-bug")],
        kind=entry.id,
    )


def note_for(subject: Subject, hits: Sequence[Hit]) -> Finding:
    if len(hits) == 1:
        return alarm_for(subject, hits[0])._replace(severity="info")
    entries = [hit.entry for hit in hits]
    lines = [f"{hit.entry.id}: it {hit.entry.symptom} ({_conditions(hit)}). {hit.entry.source}" for hit in hits]
    return info(
        subject,
        f"{_name(hits[0])} has {len(hits)} known bugs that may apply here",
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
    if hit.reasons:
        parts.append(f"with {_listed(hit.reasons)}")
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
    for entry in entries:
        if not entry.workaround:
            continue
        advice = entry.workaround.rstrip(".")
        if len(entries) > 1:
            sentences.append(f"{'Or, for' if entry.fixed else 'For'} {entry.id}, {advice}.")
        else:
            sentences.append(f"Or {advice}." if entry.fixed else f"{advice[0].upper()}{advice[1:]}.")
    return " ".join(sentences)
