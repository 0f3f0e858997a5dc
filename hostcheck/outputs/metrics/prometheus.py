"""The report as Prometheus metrics. docs/metrics.md lists them."""

from collections import Counter
from collections.abc import Callable, Iterator

from hostcheck import __version__
from hostcheck.checking import Report
from hostcheck.outputs.metrics.alarms import alarm_series, devices_of
from hostcheck.outputs.metrics.counters import counter_series
from hostcheck.outputs.metrics.devices import DEVICE_SERIES
from hostcheck.outputs.metrics.episodes import episode_series
from hostcheck.outputs.metrics.jobs import job_series
from hostcheck.outputs.metrics.links import link_series
from hostcheck.outputs.metrics.series import Metric, Series, expose
from hostcheck.rules.finding import Finding
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.nccl.gpudirect import GpuDirects
from hostcheck.rules.views.nccl.setups import NcclSetups
from hostcheck.rules.views.nccl.transport import TransportChoices

INFO = Metric("hostcheck_info", "The version of hostcheck, and the host's name and kernel.")
RUNS = Metric("hostcheck_runs_total", "Times that the host was checked.")
LAST_RUN = Metric("hostcheck_last_run_timestamp_seconds", "When the host was last checked.")
PAUSED = Metric("hostcheck_paused", "Whether the pause file has stopped the checks.")
STATUS = Metric("hostcheck_status", "0 with no alarm, 1 with a warning, 2 with a critical finding.")
COVERAGE = Metric("hostcheck_coverage", "How much of the host the last check saw.")
FAILED = Metric("hostcheck_rule_failed", "Whether a rule has a warning or a critical finding.")
SKIPPED = Metric("hostcheck_rule_skipped", "Whether a rule that did not fail left something unchecked.")
FINDING = Metric("hostcheck_finding", "A finding, once for each name of what it is about.")
FAULT = Metric("hostcheck_device_finding", "A finding, once, with the device that it is about.")
SILENCED = Metric("hostcheck_silenced_findings", "Findings that the config silences.")
BUGS = Metric("hostcheck_failed_parts", "Parts of the last check that an internal error skipped.")
TRANSPORT = Metric("hostcheck_nccl_transport", "What NCCL would choose with the host's own settings.")
GPUDIRECT = Metric("hostcheck_gpudirect_available", "Whether every GPU would have GPUDirect RDMA.")


def render(report: Report) -> str:
    return expose([RUNS(report.runs), LAST_RUN(report.host.clock.now), PAUSED(False), *report_series(report)]).decode()


def render_paused() -> str:
    """What takes a report's place during maintenance."""
    return expose([PAUSED(True)]).decode()


def report_series(report: Report) -> Iterator[Series]:
    """All but the series about runs, which `serve` keeps for itself."""
    outcome, views = report.outcome, report.views
    yield INFO(1, version=__version__, hostname=report.hostname, kernel=report.host.system.kernel.or_none())
    yield STATUS(outcome.status)
    for coverage in ("full", "partial", "none"):
        yield COVERAGE(coverage == outcome.coverage, coverage=coverage)
    for check in outcome.checks:
        yield FAILED(check.result == "fail", rule=check.rule)
        yield SKIPPED(check.result == "skipped", rule=check.rule)
    for finding in outcome.findings:
        for subject in _subjects(finding):
            yield FINDING(1, rule=finding.rule, severity=finding.severity, scope=finding.scope, subject=subject)
        for device in devices_of(finding):
            yield FAULT(1, rule=finding.rule, severity=finding.severity, scope=finding.scope, device=device)
    alarms = alarm_series(report.hostname, outcome.findings, views)
    yield from views.attempt("the metrics of alarms", lambda: list(alarms)) or ()
    for rule, count in Counter(finding.rule for finding, _ in outcome.silenced).items():
        yield SILENCED(count, rule=rule)
    yield from episode_series(report.episode_totals)
    for part in (_nccl, *DEVICE_SERIES, counter_series, link_series, job_series):
        yield from _guarded(part, views)
    yield BUGS(len(report.failures) or None)


def _guarded(part: Callable[[Views], Iterator[Series]], views: Views) -> list[Series]:
    name = f"the metrics of {part.__name__.strip('_')}"
    return views.attempt(name, lambda: views.once(part, lambda read: list(part(read)))) or []


def _nccl(views: Views) -> Iterator[Series]:
    setup = views[NcclSetups].all[0]
    if transport := views[TransportChoices].of(setup).transport.or_none():
        yield TRANSPORT(1, transport=transport)
    yield GPUDIRECT(views[GpuDirects].of(setup).for_every_gpu)


def _subjects(finding: Finding) -> list[str]:
    """A pid or a job's id would make a new series for every job, so they are all named `process`."""
    of_jobs = finding.named("job", "process")
    return ["process" if name in of_jobs else name for name in finding.subjects] or ["host"]
