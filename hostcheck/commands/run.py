import time
from enum import Enum
from typing import Annotated

import typer

from hostcheck.checking import Report
from hostcheck.collectors.errors import InputError, IsAReport
from hostcheck.collectors.host import SECTIONS, collect
from hostcheck.collectors.inputs.opening import open_capture
from hostcheck.commands import options
from hostcheck.commands.ending import BAD_INPUT, UNKNOWN, Finished
from hostcheck.commands.target import Target, refuse_another_host
from hostcheck.files import deliver_verdict
from hostcheck.outputs.terminal import complain, screen_for
from hostcheck.rules.catalogue import all_rules, rules_of
from hostcheck.rules.engine import Outcome
from hostcheck.rules.history import MIN_BASELINE_AGE


class Format(str, Enum):
    text = "text"
    json = "json"
    prometheus = "prometheus"
    nagios = "nagios"
    html = "html"


class FailOn(str, Enum):
    warning = "warning"
    critical = "critical"
    never = "never"


def run(
    capture: options.FromOption = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="Compare the counters with this earlier capture of the same host, to get rates."
        ),
    ] = None,
    sample: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Read the counters twice, this many seconds apart, to get rates."),
    ] = None,
    lldp: options.LldpOption = None,
    form: Annotated[Format, typer.Option("--format", help="Choose the output format.")] = Format.text,
    output: options.OutputOption = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="RULES", help="Run only these rules or rule families, separated by commas."),
    ] = None,
    skip: Annotated[list[str] | None, typer.Option(metavar="RULES", help="Skip these rules or rule families.")] = None,
    require: Annotated[
        list[str] | None,
        typer.Option(metavar="RULES", help="Exit with status 3 if one of these rules could not be checked."),
    ] = None,
    fail_on: Annotated[
        FailOn, typer.Option(help="Exit with status 1 or 2 only for findings of at least this severity.")
    ] = FailOn.warning,
    config: options.ConfigOption = None,
    host_root: options.HostRootOption = None,
    env: options.EnvOption = None,
) -> None:
    """Check this host. Say what is wrong and how to fix it.

    \b
    Examples:
      hostcheck run
      hostcheck run --sample 10 --format html -o report.html
    """
    wanted, unwanted, required = map(options.parse_rule_names, (only, skip, require))
    rules = [rule for rule in rules_of("run") if (not wanted or rule.id in wanted) and rule.id not in unwanted]
    if not rules:
        raise InputError("--only and --skip leave no rule that `run` runs")
    options.check_lldp(lldp, capture)
    if sample is not None and (capture or since or not MIN_BASELINE_AGE <= sample <= 3600):
        raise InputError(
            f"--sample takes {MIN_BASELINE_AGE:g} to 3600 seconds, and cannot be used with --from or --since"
        )
    try:
        target, variables = Target(capture, config, host_root), options.parse_variables(env)
    except IsAReport as given:
        if len(capture or ()) > 1 or since or env:
            raise InputError(
                f"{given.name} is a report, so it cannot be used with --since, --env or another --from"
            ) from None
        from hostcheck.commands.gathered import open_gathered

        chosen = (wanted or set(all_rules())) - unwanted if wanted or unwanted else None
        gathered = open_gathered(given.content, given.name, config, chosen)
        deliver_verdict(gathered.render(form.value, screen_for(output)), output)
        raise Finished(_status(gathered.outcome, form, required, fail_on)) from None
    target.begin_trial(variables, has_own_config=config is not None)
    earlier = collect(open_capture(since)) if since else None
    target.allow("all" if sample else "quick")
    host = target.with_switches(collect(target.source, variables=variables), lldp)
    if earlier:
        refuse_another_host(earlier, host)
    if sample:
        time.sleep(sample + 0.02)  # uptime counts in hundredths
        target.source.renew()
        lasting = [name for name, section in SECTIONS.items() if section.max_age and name != "nvidia"]
        earlier, host = host, collect(target.source, previous=host, reuse=lasting)
    report = target.check(host, rules, earlier, is_recorded=not since)
    deliver_verdict(_render(target.with_serials(report) if form is Format.json else report, form, output), output)
    raise Finished(_status(report.outcome, form, required, fail_on))


def _render(report: Report, form: Format, output: str | None) -> str:
    """Return the report in one format. Only that format's module is imported."""
    if form is Format.json:
        from hostcheck.outputs.report.json import render
    elif form is Format.prometheus:
        from hostcheck.outputs.metrics.prometheus import render
    elif form is Format.nagios:
        from hostcheck.outputs.report.nagios import render
    elif form is Format.html:
        from hostcheck.outputs.html.host import render
    else:
        from hostcheck.outputs.report import text

        return text.render(report, screen_for(output))
    return render(report)


def _status(outcome: Outcome, form: Format, required: set[str], fail_on: FailOn) -> int:
    checked = {check.rule for check in outcome.checks if not check.unchecked}
    if missed := sorted((required & {rule.id for rule in rules_of("run")}) - checked):
        complain(f"required, but not checked: {', '.join(missed)}")
        return BAD_INPUT
    is_nagios_unknown = form is Format.nagios and outcome.coverage != "full" and not outcome.status
    if outcome.is_unknown or is_nagios_unknown:
        return UNKNOWN
    least = list(FailOn).index(fail_on) + 1
    return outcome.status if outcome.status >= least else 0
