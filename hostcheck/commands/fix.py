from enum import Enum
from typing import Annotated

import typer

from hostcheck.checking import Report
from hostcheck.collectors.errors import InputError, IsAReport
from hostcheck.collectors.fact import BAD_JSON
from hostcheck.collectors.host import collect
from hostcheck.collectors.inputs.opening import open_capture
from hostcheck.commands import options
from hostcheck.commands.ending import Finished, exit_status
from hostcheck.commands.target import Target, refuse_another_host
from hostcheck.files import deliver
from hostcheck.fixing import printed
from hostcheck.fixing.allowed_steps import refuse_unknown_steps
from hostcheck.fixing.plan import Planned, plan_for
from hostcheck.fixing.planned_host import PlannedHost, planned_host
from hostcheck.outputs.fix import json, persistence, script
from hostcheck.outputs.terminal import complain
from hostcheck.rules.catalogue import all_rules
from hostcheck.rules.finding import UNKNOWN_KIND

_TRIAL = (
    "This plan is for a trial, because --config or NCCL_IB_HCA is set. It is not remembered, so a later "
    "`hostcheck fix --persist` leaves it out."
)
_NO_LASTING_TRIAL = (
    "--persist does not make a trial's plan last. Put the config in /etc/hostcheck/config.toml and NCCL_IB_HCA in "
    "/etc/nccl.conf, then run it without --config and without that variable"
)
_NO_STEPS = (
    "This report has format 1, which holds no steps, so the plan only lists each finding's advice. "
    "For a script, run `hostcheck fix` on the host, or make the report again with this release."
)


class Format(str, Enum):
    sh = "sh"
    text = "text"  # the same, by the name that the other commands use
    json = "json"


def fix(
    capture: options.FromOption = None,
    persist: Annotated[
        bool,
        typer.Option("--persist", help="Print the files and commands that make the fixes persistent across reboots."),
    ] = False,
    form: Annotated[Format, typer.Option("--format", help="Choose the output format.")] = Format.sh,
    output: options.OutputOption = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="RULES", help="Run only these rules or rule families, separated by commas."),
    ] = None,
    skip: Annotated[list[str] | None, typer.Option(metavar="RULES", help="Skip these rules or rule families.")] = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="Compare the counters with this earlier capture of the same host, to get rates."
        ),
    ] = None,
    config: options.ConfigOption = None,
    host_root: options.HostRootOption = None,
) -> None:
    """Print a script that fixes this host's findings.

    hostcheck changes nothing itself. Read the script, then run it as root.

    \b
    Example:
      hostcheck fix -o fix.sh
    """
    chosen = (options.parse_rule_names(only) or set(all_rules())) - options.parse_rule_names(skip)
    if not chosen:
        raise InputError("--only and --skip leave no rule to check")
    try:
        target = Target(capture, config, host_root)
    except IsAReport as given:
        if len(capture or ()) > 1 or since:
            raise InputError(f"{given.name} is a report, so it cannot be used with --since or another --from") from None
        host = _host_of_report(given, config).with_only(chosen)
        plan = plan_for(host.outcome.findings, host.parts)
    else:
        usual_store = target.store
        report = _check(target, since, has_own_config=config is not None)
        host = planned_host(report).with_only(chosen)
        plan = plan_for(host.outcome.findings, host.parts)
        if target.store is not usual_store:
            if persist:
                raise InputError(_NO_LASTING_TRIAL)
            host = host._replace(caveats=[_TRIAL] if plan else [])
        elif target.store:
            plan = _with_memory(plan, host, target.store.folder, report.host.clock.boot_id.assuming(""), persist)
    if persist:
        plan = persistence.lasting_plan(host, plan)
    render = json.render if form is Format.json else persistence.render if persist else script.render
    deliver(render(host, plan), output)
    raise Finished(exit_status(host.outcome))


def _check(target: Target, since: str | None, has_own_config: bool) -> Report:
    target.begin_trial({}, has_own_config)
    target.allow("quick")
    host, earlier = collect(target.source), collect(open_capture(since)) if since else None
    if earlier:
        refuse_another_host(earlier, host)
    # Every rule runs, so that no step is planned for what is only the consequence of another fault.
    return target.with_serials(target.check(host, earlier=earlier, is_recorded=False))


def _with_memory(plan: list[Planned], host: PlannedHost, folder: str, boot_id: str, persist: bool) -> list[Planned]:
    """Remember a plan that is printed. For `--persist`, add the steps of earlier plans that have been applied."""
    if persist:
        return printed.with_applied(printed.recall(folder, boot_id), plan, host.outcome)
    try:
        printed.remember(folder, boot_id, plan)
    except OSError as error:
        complain(f"cannot remember this plan ({error.strerror}), so print --persist before you apply it")
    return plan


def _host_of_report(given: IsAReport, config: str | None) -> PlannedHost:
    from hostcheck.commands.gathered import open_gathered

    document, report, outcome = open_gathered(given.content, given.name, config, None)
    refuse_unknown_steps(outcome.findings, given.name)
    try:
        nics = [str(nic["name"]) for nic in document.get("nics") or () if nic["role"] == "fabric"]
        notes = [str(note) for note in document.get("config_notes", ())]
    except BAD_JSON as error:
        raise InputError(f"{given.name}: the report is damaged ({type(error).__name__}: {error})") from None
    caveats = []
    if any(finding.is_alarm and finding.kind == UNKNOWN_KIND for finding in outcome.findings):
        caveats.append(_NO_STEPS)
        complain(_NO_STEPS)
    return PlannedHost(report.name, report.time, outcome, nics, report.parts, notes, caveats)
