from collections.abc import Collection, Sequence
from enum import Enum
from typing import Annotated

import typer

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.host import collect
from hostcheck.collectors.sources.live import LiveSource
from hostcheck.commands import options
from hostcheck.commands.ending import Finished, exit_status
from hostcheck.commands.target import Target
from hostcheck.config import load_config
from hostcheck.files import deliver
from hostcheck.fleet.comparison import Comparison, absentees, compare_fleet
from hostcheck.fleet.documents import find_inputs
from hostcheck.fleet.hostlist import compress, expand, is_host_name
from hostcheck.fleet.loading import ReportLoader
from hostcheck.fleet.verdicts import STATES
from hostcheck.outputs.fleet import csv, html, json, text
from hostcheck.outputs.fleet.answer import caveats
from hostcheck.outputs.progress import progress
from hostcheck.outputs.report.json import report_fields
from hostcheck.outputs.terminal import complain, screen_for
from hostcheck.rules.views.fleet.hosts import Fleet, HostReport, host_list

_LISTS = (*STATES, "cause", "drain")


class Format(str, Enum):
    text = "text"
    json = "json"
    html = "html"
    csv = "csv"


def compare(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="Read the hosts from these JSON reports, captures, or folders of them."),
    ],
    reference: Annotated[
        str | None, typer.Option(metavar="REPORT", help="Compare every host with this known good host.")
    ] = None,
    expect: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HOSTLIST",
            help="Expect a report from each of these hosts, such as gpu-[01-64], and name the missing ones.",
        ),
    ] = None,
    before: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH",
            help="Compare with these earlier reports, and show what is fixed, what remains and what is new.",
        ),
    ] = None,
    states: Annotated[
        list[str] | None,
        typer.Option(
            "--list",
            metavar="STATE",
            help="Print only the hosts in this state: pass, warn, fail, partial, missing, cause (has a fault of "
            "its own), or drain (has one that should keep jobs off it).",
        ),
    ] = None,
    form: Annotated[Format, typer.Option("--format", help="Choose the output format.")] = Format.text,
    output: options.OutputOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Compare the reports of many hosts, and find the faulty ones.

    It separates the hosts that cause a fault from those that are only its victims.

    \b
    Example:
      hostcheck compare reports/ --expect 'gpu-[01-64]'
    """
    listed = _parse_states(states, form)
    policy, expected = load_config(config, LiveSource()).policy, expand(",".join(expect or ()))
    good = None if reference is None else _load_reference(reference, config)
    # The text names the unreadable files itself.
    fleet = _load_fleet(paths, config, "", is_quiet=form is Format.text and not output and not listed)
    comparison = compare_fleet(fleet._replace(reference=good, missing=absentees(expected, fleet.reports)), policy)
    if before:
        earlier = _load_fleet(before, config, "--before: ")._replace(reference=good)
        comparison = comparison.since(compare_fleet(earlier, policy))
    if listed:
        if "pass" in listed or any(report.is_old for report in comparison.fleet.reports):
            for line in caveats(comparison):
                complain(line)
        deliver(_host_list(comparison, listed, expected), output)
        return
    if form is Format.csv and (unseen := comparison.hosts("partial") + comparison.hosts("missing")):
        complain(f"these hosts were partly checked or sent nothing, so they have no row: {host_list(unseen)}")
    deliver(_render(comparison, form, output), output)
    raise Finished(exit_status(comparison.overall))


def _parse_states(entries: Sequence[str] | None, form: Format) -> set[str]:
    states = {state for entry in entries or () for state in entry.split(",")}
    if unknown := sorted(states.difference(_LISTS)):
        raise InputError(f'--list takes {", ".join(_LISTS)}, not "{unknown[0]}"')
    if states and form is not Format.text:
        raise InputError("--list prints a host list, so it cannot be used with --format")
    return states


def _host_list(comparison: Comparison, states: Collection[str], expected: Sequence[str]) -> str:
    """Return the hosts in these states, spelled as in --expect, which is how the scheduler knows them.

    If several machines have one name, the worst of them counts.
    """
    spellings = {name.lower().partition(".")[0]: name for name in expected} | {name.lower(): name for name in expected}
    chosen = {
        *(comparison.sources() if "cause" in states else ()),
        *(comparison.to_drain() if "drain" in states else ()),
    }
    is_listed: dict[str, bool] = {}
    for label, verdict in comparison.verdicts.items():
        name = verdict.report.name if verdict.report else label
        short = name.lower().partition(".")[0]
        name = spellings.get(name.lower()) or (spellings[short] if spellings.get(short, "").lower() == short else name)
        is_listed[name] = label in chosen or is_listed.get(name, verdict.state in states)
    names = [name for name in is_listed if is_listed[name]]
    for name in names:
        if not is_host_name(name):
            complain(f'"{name}" is left out of the list, since it is not safe as a host name')
    listed = compress(filter(is_host_name, names))
    return listed and f"{listed}\n"


def _render(comparison: Comparison, form: Format, output: str | None) -> str:
    if form is Format.text:
        return text.render(comparison, screen_for(output))
    return {Format.json: json.render, Format.html: html.render, Format.csv: csv.render}[form](comparison)


def _load_fleet(paths: Sequence[str], config: str | None, lead: str, is_quiet: bool = False) -> Fleet:
    loader = _load(find_inputs(paths), config)
    reports = loader.reports()
    for file, reason in () if is_quiet and reports else loader.unreadable:
        complain(f"{lead}{file}: {reason}")
    if not reports:
        raise InputError(f"{lead}no report or capture to compare. Make reports with: hostcheck run --format json")
    if twice := {each.name for each in loader.superseded}:
        complain(f"{lead}these hosts were given more than once, so the newest report counts: {host_list(twice)}")
    return Fleet(reports, unreadable=loader.unreadable, cut_short=loader.cut_short)


def _load(paths: Sequence[str], config: str | None) -> ReportLoader:
    def check_capture(path: str) -> object:
        target = Target(path, config)
        return report_fields(target.with_serials(target.check(collect(target.source))))

    loader = ReportLoader(check_capture)
    with progress(len(paths)) as show:
        for done, path in enumerate(paths):
            show(f"reading {len(paths)} files", done)
            loader.add(path)
    return loader


def _load_reference(path: str, config: str | None) -> HostReport:
    loader = _load([path], config)
    if loader.unreadable:
        raise InputError(f"--reference {path}: {loader.unreadable[0][1]}")
    good, *others = loader.reports()
    if others or not good.facts:
        raise InputError(f"--reference {path}: it must be one host's report, with an inventory")
    return good
