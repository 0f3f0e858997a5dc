"""The text report: the verdict, each finding with its fix, then what was not checked."""

import time
from collections import Counter

from hostcheck.checking import Report
from hostcheck.collectors.host import Host
from hostcheck.collectors.names import counted, fold
from hostcheck.outputs.report.folding import fold_findings, unchecked_by_reason
from hostcheck.outputs.report.input_account import input_lines
from hostcheck.outputs.report.recent import recent_lines
from hostcheck.outputs.report.vantage import where_it_ran
from hostcheck.outputs.terminal import Screen, printable
from hostcheck.rules.coverage import own_gpus
from hostcheck.rules.engine import Outcome
from hostcheck.rules.finding import SEVERITIES, Finding
from hostcheck.rules.inputs import Views
from hostcheck.rules.policy import Silence
from hostcheck.rules.views.fabric.ceiling import Ceiling, ring_ceiling
from hostcheck.rules.views.nccl.gpudirect import GpuDirects
from hostcheck.rules.views.nccl.setups import NcclSetups
from hostcheck.rules.views.nccl.transport import TransportChoices
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.paths import MEANING
from hostcheck.rules.views.topology.placement import Placement
from hostcheck.rules.views.topology.roles import Roles
from hostcheck.rules.views.traffic.libraries import TRANSPORT_WORDS, libraries_of
from hostcheck.rules.views.traffic.routes import Traffic

_WORDS = {"info": "note", "warning": "warning", "critical": "critical finding"}
# If one of these rules raises an alarm, the heading does not say that NCCL will use RDMA.
_AGAINST_RDMA = (
    "nccl-tcp-fallback",
    "nccl-tcp-fallback-live",
    "nccl-socket-interface",
    "roce-gid-invalid",
    "known-bad-version",
)
_NOTHING_HERE = "No GPU and no RDMA NIC, so nothing to check."
_HAS_A_PLAN = "`hostcheck fix` prints a script with the fixes. Add --persist to keep them after a reboot."
_MOST_NAMED_RULES, _MOST_REASONS = 7, 4


def render(report: Report, screen: Screen) -> str:
    is_empty = report.views.attempt("the list of devices", lambda: _has_no_devices(report.views[Devices]))
    if is_empty and not report.outcome.findings and report.outcome.coverage == "full" and not report.config_notes:
        return f"{printable(report.hostname)}: {screen.paint('OK', 'ok')}. {_NOTHING_HERE}\n"
    lines = overview(report) + where_it_ran(report.host.system)
    heading = "\n".join([headline(report.hostname, report.outcome, screen), *map(screen.wrap, lines)])
    return join_blocks([heading, *outcome_blocks(report.outcome, screen)])


def _has_no_devices(devices: Devices) -> bool:
    return not devices.gpus and not devices.nics and devices.all_gpus_seen.known and devices.all_nics_seen.known


def join_blocks(blocks: list[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def state_of(outcome: Outcome) -> str:
    """Return the report's state in words. It is "ok" only if the whole host could be checked."""
    if outcome.status:
        return SEVERITIES[outcome.status]
    return {"full": "ok", "partial": "partly checked", "none": "not checked"}[outcome.coverage]


def headline(name: str, outcome: Outcome, screen: Screen) -> str:
    state = state_of(outcome)
    style = state if outcome.status or outcome.coverage == "full" else "bold"
    lines = [f"{printable(name)}: {screen.paint(state.upper(), style)}. {tally(outcome)}"]
    return "\n".join([*lines, *(screen.wrap(line, "Not seen: ") for line in blind_spot_lines(outcome))])


def blind_spot_lines(outcome: Outcome) -> list[str]:
    by_remedy: dict[str, list[str]] = {}
    for spot in outcome.blind_spots:
        by_remedy.setdefault(spot.remedy, []).append(spot.what)
    return [f"{'; '.join(things)}. To see that, {remedy}." for remedy, things in by_remedy.items()]


def tally(outcome: Outcome) -> str:
    severities = Counter(finding.severity for finding in fold_findings(outcome.findings))
    results = Counter(check.result for check in outcome.checks)
    parts = [counted(severities[each], _WORDS[each]) for each in reversed(SEVERITIES) if severities[each]]
    parts.append(f"{counted(results['pass'], 'rule')} passed")
    parts += [f"{results['skipped']} not checked"] if results["skipped"] else []
    return f"{', '.join(parts)}."


def overview(report: Report) -> list[str]:
    lines = report.views.attempt("the overview", lambda: _describe(report.views, report.outcome)) or []
    lines += [str(ceiling)] if (ceiling := ceiling_of(report)) else []
    if any(step.is_applied for finding in report.outcome.findings if finding.is_alarm for step in finding.steps):
        lines.append(_HAS_A_PLAN)
    lines += recent_lines(report) + input_lines(report)
    lines += [f"In the config, {note}." for note in report.config_notes]
    return lines + [f"Internal error: skipped {failure.origin}." for failure in report.failures.values()]


def ceiling_of(report: Report) -> Ceiling | None:
    return report.views.attempt("the ceiling", lambda: ring_ceiling(report.views, report.outcome.findings))


def _describe(views: Views, outcome: Outcome) -> list[str]:
    devices, fabric, setup = views[Devices], views[Roles].fabric, views[NcclSetups].all[0]
    models = ", ".join(dict.fromkeys(gpu.model for gpu in devices.gpus if gpu.model))
    parts = [counted(len(devices.gpus), "GPU") + (f" ({models})" if models else "")] if devices.gpus else []
    parts = parts or ["No GPU" if devices.all_gpus_seen.known else "GPUs not shown"]
    if fabric:
        kinds = ", ".join(dict.fromkeys(f"{nic.gbps:g} Gb/s {nic.link_layer}" for nic in fabric if nic.gbps))
        names = fold(map(str, fabric)) + (f" ({kinds})" if kinds else "")
        parts.append(f"{counted(len(fabric), 'fabric NIC')}: {names}")
    else:
        parts.append("No fabric NIC" if devices.all_nics_seen.known else "NICs not shown")
    if devices.bare_cards and views[Host].processes.is_node.or_none():
        parts.append(f"{counted(len(devices.bare_cards), 'RDMA card')} not visible, probably because pods hold them")
    paths = Counter(placed.path.value for placed in views[Placement].gpus if placed.path.known)
    second = [_describe_paths(path, count) for path, count in paths.items()]
    transport = views[TransportChoices].of(setup).transport.or_none()
    # The prediction is for the host's own settings, so a running job or a later step can contradict it.
    failed = {finding.rule for finding in outcome.findings if finding.is_alarm}
    if not own_gpus(devices):
        transport = None
    if transport == "socket":
        second.append(f"{setup.environment.name} will use TCP")
    elif transport and failed.isdisjoint(_AGAINST_RDMA):
        is_direct = views[GpuDirects].of(setup).for_every_gpu and "gpudirect-unavailable" not in failed
        how = " with GPUDirect" if is_direct else ""
        how = " without full GPUDirect" if views[GpuDirects].of(setup).for_every_gpu is False else how
        if doubt := _unknown_transports(views):
            second += [f"{setup.environment.name} is set up for RDMA{how}", f"It is not known {doubt}"]
        else:
            second.append(f"{setup.environment.name} will use RDMA{how}")
    return [". ".join(line) + "." for line in (parts, [*second, *_other_libraries(views)]) if line]


def _other_libraries(views: Views) -> list[str]:
    """Return a sentence for each transfer library and transport that running jobs are seen to use."""
    sentences = []
    for traffic in views[Traffic].by_id.values():
        names = {use.library.key: use.library.name for use in traffic.uses}
        for each in libraries_of(traffic):
            if each.library in names and each.transport in TRANSPORT_WORDS:
                sentences.append(f"{names[each.library]} uses {TRANSPORT_WORDS[each.transport]}")
    return sorted(set(sentences))


def _describe_paths(path: str, count: int) -> str:
    subject = "1 GPU reaches its NIC" if count == 1 else f"{count} GPUs reach their NICs"
    return f"{subject} through {MEANING[path]} ({path})"


def _unknown_transports(views: Views) -> str:
    """Name the running jobs whose transport could not be seen, as a clause. It is empty if there are none."""
    jobs = [str(traffic.job) for traffic in views[Traffic].by_id.values() if not traffic.route.known]
    if len(jobs) > 1:
        return f"which transport {len(jobs)} running jobs use"
    return f"which transport {jobs[0]} uses" if jobs else ""


def outcome_blocks(outcome: Outcome, screen: Screen) -> list[str]:
    blocks = [_finding(finding, screen) for finding in fold_findings(outcome.findings)]
    silenced = [screen.wrap(_silenced(finding, silence), "Silenced: ") for finding, silence in outcome.silenced]
    return [*blocks, "\n".join(silenced), screen.wrap(_not_checked(outcome), "Not checked: ")]


def main_reasons(outcome: Outcome) -> dict[str, list[str]]:
    """Return the reasons for unchecked rules that a report prints, with their rules: those that cost the most rules."""
    reasons = sorted(unchecked_by_reason(outcome.checks).items(), key=lambda reason: -len(reason[1]))
    # Where nothing is hidden that a healthy host could show, one line is enough.
    return dict(reasons[: 1 if outcome.coverage == "full" else _MOST_REASONS])


def _not_checked(outcome: Outcome) -> str:
    reasons = main_reasons(outcome)
    most_rules = 1 if outcome.coverage == "full" else _MOST_NAMED_RULES
    sentences = [
        f"{', '.join(rules) if len(rules) <= most_rules else counted(len(rules), 'rule')}: {why}."
        for why, rules in reasons.items()
    ]
    if len(reasons) < len(unchecked_by_reason(outcome.checks)):
        sentences.append("--format json has more.")
    return " ".join(sentences)


def _silenced(finding: Finding, silence: Silence) -> str:
    until = f", until {silence.until}" if silence.until else ""
    return f"{finding.rule}, {finding.summary} ({silence.reason}{until})"


def _finding(finding: Finding, screen: Screen) -> str:
    title = f"{screen.paint(_WORDS[finding.severity].split()[0].upper(), finding.severity)} {finding.rule}"
    lines = [f"{title} ({finding.scope}){when(finding)}", screen.paint(screen.wrap(finding.summary, "  "), "bold")]
    lines += [screen.wrap(line, "  - ") for line in finding.evidence]
    lines.append(screen.wrap(finding.advice, "  Fix: "))
    return "\n".join([*lines, *(f"       {printable(command)}" for command in finding.commands)])


def when(finding: Finding) -> str:
    moments = {"first seen": finding.first_seen, "last seen": finding.last_seen}
    return "".join(f", {word} {utc(at)}" for word, at in moments.items() if at)


def utc(moment: float) -> str:
    return time.strftime("%F %H:%M UTC", time.gmtime(moment))
