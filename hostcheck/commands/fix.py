from enum import Enum
from typing import Annotated

import typer

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.host import collect
from hostcheck.collectors.inputs.opening import open_capture
from hostcheck.commands import options
from hostcheck.commands.ending import Finished
from hostcheck.commands.target import Target, refuse_another_host
from hostcheck.files import deliver
from hostcheck.fixing import printed
from hostcheck.fixing.plan import plan_for
from hostcheck.outputs.fix import json, persistence, script
from hostcheck.outputs.terminal import complain
from hostcheck.rules.catalogue import all_rules
from hostcheck.rules.views.fleet.parts import parts_of_host


class Format(str, Enum):
    sh = "sh"
    text = "text"  # the same, by the name that the other commands use
    json = "json"


def fix(
    capture: options.FromOption = None,
    persist: Annotated[bool, typer.Option("--persist", help="Print what makes the plan last across boots.")] = False,
    form: Annotated[Format, typer.Option("--format")] = Format.sh,
    output: options.OutputOption = None,
    only: Annotated[list[str] | None, typer.Option(metavar="RULES", help="Only these rules or families.")] = None,
    skip: Annotated[list[str] | None, typer.Option(metavar="RULES", help="Not these.")] = None,
    since: Annotated[str | None, typer.Option(metavar="PATH", help="An earlier capture, to take rates from.")] = None,
    config: options.ConfigOption = None,
    host_root: options.HostRootOption = None,
) -> None:
    """Print one plan that ends this host's findings. It is never applied."""
    chosen = (options.parse_rule_names(only) or set(all_rules())) - options.parse_rule_names(skip)
    if not chosen:
        raise InputError("--only and --skip leave no rule")
    target = Target(capture, config, host_root)
    target.begin_trial({}, has_own_config=config is not None)
    target.allow("quick")
    host, earlier = collect(target.source), collect(open_capture(since)) if since else None
    if earlier:
        refuse_another_host(earlier, host)
    # Every rule runs, so that no step is planned for what is only the consequence of another fault.
    report = target.with_serials(target.check(host, earlier=earlier, is_recorded=False))
    findings = tuple(each for each in report.outcome.findings if each.rule in chosen)
    checks = tuple(each for each in report.outcome.checks if each.rule in chosen)
    report = report._replace(outcome=report.outcome._replace(findings=findings, checks=checks))
    parts = report.views.attempt("the parts", lambda: list(parts_of_host(report.views, report.serials)))
    plan, boot_id = plan_for(findings, parts or ()), host.clock.boot_id.assuming("")
    if persist:
        earlier_steps = printed.recall(target.store.folder, boot_id) if target.store else []
        applied = printed.seen_to_work(earlier_steps, report.outcome) + printed.begun(earlier_steps, plan)
        plan = persistence.lasting_plan(report, applied + plan)
    elif target.store:
        try:
            printed.remember(target.store.folder, boot_id, plan)
        except OSError as error:
            complain(f"cannot note this plan ({error.strerror}), so print --persist before you apply it")
    render = json.render if form is Format.json else persistence.render if persist else script.render
    deliver(render(report, plan), output)
    raise Finished(report.outcome.status)
