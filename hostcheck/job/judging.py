"""Judges one job from its hosts' answers and its output, and finds the causes."""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from hostcheck.collectors.names import natural
from hostcheck.fleet.comparison import day_of
from hostcheck.job.answers import Answer, choose_job
from hostcheck.job.causes import causes_of
from hostcheck.rules.catalogue import rules_of
from hostcheck.rules.engine import CheckResult, Outcome, apply_policy, evaluate
from hostcheck.rules.finding import BlindSpot, Finding, Ref, Unchecked
from hostcheck.rules.inputs import Views
from hostcheck.rules.odd_ones import group_by
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fleet.causes import RootCause
from hostcheck.rules.views.fleet.hosts import Fleet, host_list
from hostcheck.rules.views.sampled.condition import Conditions, State
from hostcheck.rules.views.sampled.job import SampledJob, SeenRank
from hostcheck.rules.views.sampled.samples import HostSample, RankSample

_STATE_BY_RULE: Mapping[str, State] = {
    "job-failed": "ended",
    "nccl-init-failure": "ended",
    "nccl-job-hung": "stalled",
    "job-stalled": "stalled",
    "job-rendezvous-stuck": "starting",
}


class Logged(NamedTuple):
    """What a job's output and dumps show."""

    outcome: Outcome
    hosts_by_rank: Mapping[int, str]


class Gathered(NamedTuple):
    """All that was collected about a job, before it is judged."""

    names: Sequence[str]  # its ids on the hosts. It is empty if the user named no job
    answers: Mapping[str, Answer]  # by host
    silent: Mapping[str, str] = {}  # by host or file, why it gave no answer
    unstarted: Mapping[str, str] = {}  # by pod, why it does not run
    has_all_hosts: bool = False
    title: str = ""  # its name for people, where its id will not do
    ending: str | None = None  # how it ended, in the scheduler's word
    end_time: float | None = None
    logged: Logged | None = None
    not_seen: Sequence[BlindSpot] = ()


class JobReport(NamedTuple):
    gathered: Gathered
    job: SampledJob
    state: State
    why: str  # what shows that it runs, or why its state is not known
    ranks: list[SeenRank]
    outcome: Outcome
    causes: list[RootCause]
    time: float

    @property
    def title(self) -> str:
        return self.gathered.title or (str(self.job.subject()) if self.job.id else "The job")


def judge_job(gathered: Gathered, policy: Policy) -> JobReport:
    """Apply the rules for jobs to all the samples together, and join the result with the hosts' own alarms."""
    answers = {host: gathered.answers[host] for host in sorted(gathered.answers, key=natural)}
    found_id, samples = choose_job({host: answer.sample for host, answer in answers.items()}, gathered.names)
    job_id = next(iter(gathered.names), found_id or "")
    alarms = {host: _own_alarms(answer, samples[host], gathered.names) for host, answer in answers.items()}
    # A folder of reports may hold many hosts that have nothing to do with the job.
    own = {host: each for host, each in answers.items() if _belongs(each, samples[host], alarms[host], job_id)}
    answers = own or answers
    alarms = {host: alarms[host] for host in answers}
    job = SampledJob(
        job_id,
        {host: samples[host] for host in answers},
        {host: answer.report._replace(findings=tuple(alarms[host])) for host, answer in answers.items()},
        gathered.silent,
        gathered.unstarted,
        gathered.has_all_hosts,
    )
    now = gathered.end_time or max((each.report.time or 0 for each in answers.values()), default=0) or time.time()
    views = Views(job, policy, Fleet(list(job.reports.values())))
    outcome = evaluate(rules_of("job"), "job", views, today=day_of(now))
    conditions, logged = views[Conditions], gathered.logged.outcome if gathered.logged else Outcome((), ())
    of_job = [*outcome.findings, *logged.findings]
    state, why = _state(gathered, job, conditions, [*of_job, *(each for own in alarms.values() for each in own)])
    ranks = [rank for launch, _ in conditions.all for rank in launch.ranks] or _logged_ranks(gathered.logged)
    hosts = {rank.host for rank in ranks} | {host for host, _ in job.meetings} or set(job.samples)
    causes = causes_of(job, hosts, [finding for finding in of_job if finding.is_alarm], now)
    checks = [*outcome.checks, *logged.checks]
    if found_id or gathered.ending:
        checks += _checks_of_hosts(answers, is_past=gathered.ending is not None)
    elif not gathered.logged:
        checks.append(CheckResult("job-stalled", "skipped", (Unchecked((), "the job", why),)))
    spots = [*gathered.not_seen, *logged.blind_spots, *_blind_spots(job, state, is_past=bool(gathered.ending))]
    whole = Outcome((), _merged(checks), (*outcome.silenced, *logged.silenced), blind_spots=tuple(spots))
    whole = apply_policy(whole._replace(findings=(*of_job, *_across_hosts(alarms))), Policy(), "", None)
    return JobReport(gathered, job, state, why, ranks, whole, causes, now)


def _logged_ranks(logged: Logged | None) -> list[SeenRank]:
    placed = sorted(logged.hosts_by_rank.items()) if logged else []
    return [SeenRank(host, RankSample(number, None)) for number, host in placed]


def _rules_of_samples() -> set[str]:
    """Return the rules that the samples judge in place of each host. Other rules only add a check across hosts."""
    return {rule.id for rule in rules_of("job") if rule.family == "job"}


def _own_alarms(answer: Answer, part: HostSample, names: Collection[str]) -> list[Finding]:
    """Return a host's alarms, without those about other jobs and those that the samples together judge better."""
    own = {*names, *(each.job for each in part.launches), *(each.job for each in part.meetings)}
    judged_again = _rules_of_samples() if part.launches or part.meetings else set()
    own |= {f"pid:{rank.pid}" for launch in part.launches for rank in launch.ranks}
    others = {each.job for each in answer.sample.launches} - own
    alarms = []
    for finding in answer.report.findings:
        about = set(finding.named("job") or finding.named("process"))
        is_anothers = bool(about) and about.isdisjoint(own) and (bool(own) or not about.isdisjoint(others))
        if finding.is_alarm and not is_anothers and not (answer.is_sampled and finding.rule in judged_again):
            alarms.append(finding)
    return alarms


def _belongs(answer: Answer, part: HostSample, alarms: Sequence[Finding], job_id: str) -> bool:
    return answer.is_sampled or bool(part.launches) or any(job_id in finding.subjects for finding in alarms)


def _state(
    gathered: Gathered, job: SampledJob, conditions: Conditions, findings: Iterable[Finding]
) -> tuple[State, str]:
    if gathered.ending:
        return "ended", ""
    why = next((condition.why for _, condition in conditions.all if condition.state == conditions.state), "")
    if conditions.state != "unknown":
        return conditions.state, why
    failed = {finding.rule for finding in findings if finding.is_alarm}
    if stated := [state for rule, state in _STATE_BY_RULE.items() if rule in failed]:
        return stated[0], ""
    if gathered.unstarted:
        return "starting", ""
    if not job.samples:
        return "unknown", "no host answered" if job.silent else "its output alone does not show whether it runs"
    hidden = next((sample.why_incomplete for sample in job.samples.values() if sample.why_incomplete), "")
    nothing = f"no rank or launcher of the job was found on {host_list(job.samples)}" + (
        f" ({hidden})" if hidden else ""
    )
    return "unknown", why or nothing


def _checks_of_hosts(answers: Mapping[str, Answer], is_past: bool) -> list[CheckResult]:
    """Return a result for each rule that the hosts ran themselves."""
    of_jobs = _rules_of_samples()
    passed: set[str] = set()
    skipped: dict[str, list[str]] = {}
    failed: set[str] = set()
    for host, answer in answers.items():
        passed.update(answer.passed)
        failed.update(finding.rule for finding in answer.report.findings if finding.is_alarm)
        for rule in () if is_past else answer.report.skipped:
            skipped.setdefault(rule, []).append(host)
    checks = [CheckResult(rule, "pass") for rule in sorted(passed - of_jobs)]
    checks += [CheckResult(rule, "not-applicable") for rule in sorted(failed)]  # It fails if its alarm is this job's.
    for rule in sorted(skipped.keys() - of_jobs):
        gap = Unchecked(
            tuple(skipped[rule]),
            host_list(skipped[rule]),
            "some hosts could not check it, and their own reports say why",
        )
        checks.append(CheckResult(rule, "skipped", (gap,)))
    return checks


def _merged(checks: Iterable[CheckResult]) -> tuple[CheckResult, ...]:
    """Keep one result for each rule: the worst, with all the gaps."""
    order = ("fail", "skipped", "pass", "not-applicable")
    merged = []
    for results in group_by(checks, lambda check: check.rule).values():
        worst = min(results, key=lambda check: order.index(check.result))
        merged.append(worst._replace(unchecked=tuple(gap for check in results for gap in check.unchecked)))
    return tuple(merged)


def _across_hosts(alarms: Mapping[str, Sequence[Finding]]) -> list[Finding]:
    """Make one finding of an alarm that several hosts have, with the evidence of the worst."""
    pairs = [(host, finding) for host, findings in alarms.items() for finding in findings]
    joined = []
    for alike in group_by(pairs, lambda pair: (pair[1].rule, pair[1].kind, pair[1].label, pair[1].severity)).values():
        host, worst = max(alike, key=lambda pair: pair[1].weight)
        hosts = list(dict.fromkeys(name for name, _ in alike))
        finding = worst._replace(
            label=", ".join(filter(None, (host_list(hosts), worst.label))),
            evidence=tuple(f"{host}: {line}" for line in worst.evidence) if len(hosts) > 1 else worst.evidence,
            merged_labels=(),
            merged_ids=(),
        )
        joined.append(finding.with_refs(Ref("host", name) for name in hosts))
    return joined


def _blind_spots(job: SampledJob, state: State, is_past: bool) -> list[BlindSpot]:
    spots = []
    for reason, hosts in group_by(job.silent, job.silent.get).items():
        spots.append(BlindSpot(f"{host_list(hosts)} ({reason})", "fix that and run the command again"))
    if state == "unknown":
        spots.append(BlindSpot("the job's progress", "sample all its hosts for longer, as its owner or as root"))
    if not is_past and (partial := [host for host, report in job.reports.items() if report.blind_spots]):
        spots.append(BlindSpot(f"parts of {host_list(partial)}", "run `hostcheck run` there as root"))
    return spots
