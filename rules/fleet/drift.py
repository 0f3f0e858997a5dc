from collections.abc import Iterator

from hostcheck.collectors.names import fold
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, info, warning
from hostcheck.rules.odd_ones import usual_value
from hostcheck.rules.views.fleet.drift import FieldTallies, FieldTally, Value, parts, spelled
from hostcheck.rules.views.fleet.hosts import Fleet, HardwareGroup, HostReport, host_list, hosts_about
from hostcheck.rules.views.fleet.shared_jobs import SharedJob, SharedJobs
from hostcheck.rules.views.nccl.software import NO_PLUGIN, PLUGIN, TITLES

_MOST_VALUES, _MOST_LINES = 3, 10
# The libraries that must match on a job's hosts, each with the drift field for the host's own copy.
_OF_A_JOB = {
    "nccl": "nccl_version",
    "rccl": "nccl_version",
    PLUGIN: "nccl_plugin",
    "aws-ofi-nccl": "aws_ofi_nccl",
    "libfabric": "libfabric",
}


@rule("fleet-drift", scope="config", commands=("compare",))
def drift(fleet: Fleet, tallies: FieldTallies) -> Iterator[Finding | Unchecked]:
    """A host differs from others of the same hardware in software, firmware, settings, links or device counts.

    It may pass its own checks, but a job runs at its slowest host's speed. Hosts are grouped by product, GPU model and
    fabric, and one that has lost devices stays in its group. The most common value, or that of `--reference`, counts as
    right. A tie shows all sides. Names, addresses, serials and unknown facts are not compared. The rule also flags a
    missing `--expect` host, and a job whose hosts differ in NCCL or its plugin.
    """
    for kind, found in tallies.by_kind:
        everyone = [report.label for report in kind.reports]
        if fleet.reference and not kind.reference:
            yield warning(
                hosts_about(["hardware"], everyone),
                f"their hardware differs from that of the reference, {fleet.reference.label}",
                evidence=[kind],
                fix="Compare them with a reference of their own kind.",
                kind="reference",
            )
        if len(everyone) == 1 and not kind.reference:
            yield Unchecked(tuple(everyone), everyone[0], "no other host has the same hardware")
            if len(fleet.reports) > 1 and not fleet.reference:
                what, fix = (
                    "the only host of its kind",
                    "If it should match other hosts, name one of them as --reference.",
                )
                yield info(hosts_about(["hardware"], everyone), what, evidence=[kind], fix=fix)
            continue
        yield from (_finding(tally, kind) for tally in found if tally.odd)
        # Every setting has the same list of hosts that show none.
        for tally in {id(tally.unknown): tally for tally in found if tally.unknown}.values():
            labels = tuple(report.label for report in tally.unknown)
            yield Unchecked(labels, tally.title, "some hosts do not report a fact that the others report")


@drift.also()
def absent(fleet: Fleet) -> Iterator[Finding | Unchecked]:
    if fleet.missing:
        yield warning(
            hosts_about(["missing"], fleet.missing),
            "sent no report",
            evidence=["no file holds a complete report of these hosts"],
            fix="Check that these hosts are up and have hostcheck installed. Then gather their reports again.",
            scope="node",
        )
    if bare := tuple(report.label for report in fleet.reports if not report.facts):
        yield Unchecked(bare, host_list(bare), "some reports hold no facts to compare")
    if fleet.unreadable:
        yield Unchecked((), host_list(file for file, _ in fleet.unreadable), "some files could not be read")


@drift.also()
def within_a_job(jobs: SharedJobs, tallies: FieldTallies) -> Iterator[Finding | Unchecked]:
    if not jobs.all:
        raise NotApplicable
    odd = (tally for _, found in tallies.by_kind for tally in found if tally.odd)
    flagged = {(tally.key, report.label) for tally in odd for reports in tally.odd.values() for report in reports}
    for job in jobs.all:
        for component, key in _OF_A_JOB.items():
            if len(hosts := job.hosts_by_value(component)) > 1:
                finding = _job_finding(job, component, key, hosts)
                if not all((key, label) in flagged for label in finding.named("host")):
                    yield finding


def _job_finding(job: SharedJob, component: str, key: str, hosts: dict[str, list[str]]) -> Finding:
    usual = usual_value(hosts, merit=lambda value: value != NO_PLUGIN)
    title, unusual = TITLES.get(component, "the network plugin"), [value for value in hosts if value != usual]
    has = f"no network plugin, elsewhere {usual}" if unusual == [NO_PLUGIN] else f"{title} {_either(unusual)}"
    rest = "" if unusual == [NO_PLUGIN] else f", elsewhere {usual}" if usual else ", with no majority"
    return warning(
        hosts_about([key], [label for value in unusual for label in hosts[value]]),
        f"{job} has {has}{rest}",
        evidence=[f"{host_list(labels)}: {value}" for value, labels in hosts.items()][:_MOST_LINES],
        fix="Give the job the same image or environment on every host, because ranks that differ in this can "
        "hang or fail to connect. `hostcheck nccl --pid` on a rank shows which file it loaded.",
        scope="job",
        kind="job",
    )


def _finding(tally: FieldTally, kind: HardwareGroup) -> Finding:
    labels = [report.label for reports in tally.odd.values() for report in reports]
    total = len(labels) + tally.agreeing
    lines = [line for value, reports in tally.odd.items() for line in _evidence(tally, value, reports)]
    lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES} more"] if len(lines) > _MOST_LINES else []
    if tally.usual is None:
        what = f"{tally.title} {_either(list(map(spelled, tally.odd)))}: the {total} hosts disagree, with no majority"
    else:
        unusual = sorted({part for value in tally.odd for part in parts(value) - parts(tally.usual)})
        others = "the reference" if kind.reference else "the rest"
        verb = "has" if len(labels) == 1 else "have"
        what = f"{len(labels)} of {total} {verb} {tally.title} {_either(unusual)}, {others} {spelled(tally.usual)}"
    return warning(
        hosts_about([tally.key], labels),
        what,
        evidence=[*lines, f"compared {total} hosts of one kind: {kind}"],
        fix=tally.advice,
    )


def _either(values: list[str]) -> str:
    shown = [value or '""' for value in values[:_MOST_VALUES]]
    if len(values) > _MOST_VALUES:
        shown.append("others")
    return " or ".join(shown)


def _evidence(tally: FieldTally, value: Value, reports: list[HostReport]) -> Iterator[str]:
    if isinstance(value, str):
        if len(tally.odd) > 1:  # or else the summary says it all
            yield f"{host_list(report.label for report in reports)}: {value}"
        return
    alike: dict[str, list[str]] = {}
    for report in reports:
        places = (f"{part} on {fold(names)}" for part, names in sorted(report.devices[tally.key].items()))
        alike.setdefault("; ".join(places), []).append(report.label)
    yield from (f"{host_list(labels)}: {places}" for places, labels in alike.items())
