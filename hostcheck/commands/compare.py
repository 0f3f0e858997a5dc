from collections.abc import Sequence
from enum import Enum
from typing import Annotated

import typer

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.host import collect
from hostcheck.collectors.sources.live import LiveSource
from hostcheck.commands import options
from hostcheck.commands.ending import Finished
from hostcheck.commands.target import Target
from hostcheck.config import load_config
from hostcheck.files import deliver
from hostcheck.fleet.comparison import Comparison, absentees, compare_fleet
from hostcheck.fleet.documents import find_inputs
from hostcheck.fleet.hostlist import expand
from hostcheck.fleet.loading import Loader
from hostcheck.outputs.fleet import html, json, text
from hostcheck.outputs.progress import progress
from hostcheck.outputs.report.json import report_fields
from hostcheck.outputs.terminal import complain, screen_for
from hostcheck.rules.views.fleet.hosts import Fleet, HostReport, host_list


class Format(str, Enum):
    text = "text"
    json = "json"
    html = "html"


def compare(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="JSON reports, captures, or folders of them.")],
    reference: Annotated[
        str | None, typer.Option(metavar="REPORT", help="Hold every host against this known good one.")
    ] = None,
    expect: Annotated[
        list[str] | None, typer.Option(metavar="HOSTLIST", help="Name those of gpu-[01-64] that sent nothing.")
    ] = None,
    form: Annotated[Format, typer.Option("--format")] = Format.text,
    output: options.OutputOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Compare a fleet's hosts, and name the odd ones out."""
    policy, expected = load_config(config, LiveSource()).policy, expand(",".join(expect or ()))
    good = None if reference is None else _load_reference(reference, config)
    loader = _load(find_inputs(paths), config)
    reports = loader.reports()
    # The text names them itself.
    if form is not Format.text or output or not reports:
        for file, reason in loader.unreadable:
            complain(f"{file}: {reason}")
    if not reports:
        raise InputError("no report or capture to compare. Make reports with: hostcheck run --format json")
    if loader.superseded:
        complain(f"given more than once, so the newest counts: {host_list({each.name for each in loader.superseded})}")
    comparison = compare_fleet(Fleet(reports, good, absentees(expected, reports), loader.unreadable), policy)
    deliver(_render(comparison, form, output), output)
    raise Finished(comparison.overall.status)


def _render(comparison: Comparison, form: Format, output: str | None) -> str:
    if form is Format.text:
        return text.render(comparison, screen_for(output))
    return json.render(comparison) if form is Format.json else html.render(comparison)


def _load(paths: Sequence[str], config: str | None) -> Loader:
    def check_capture(path: str) -> object:
        target = Target(path, config)
        return report_fields(target.check(collect(target.source)))

    loader = Loader(check_capture)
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
