"""`hostcheck bisect`: rerun a job with one thing changed, until the cause is found."""

import os
import re
import signal
from typing import Annotated

import typer

from hostcheck.bisect.clues import findings_in, gather_clues
from hostcheck.bisect.explanation import explain
from hostcheck.bisect.folder import SearchFolder
from hostcheck.bisect.plan import Clues, OptionGroup, make_plan
from hostcheck.bisect.request import SearchRequest, find_library, own_variables
from hostcheck.bisect.run_log import first_error_in, read_log
from hostcheck.bisect.search import Search
from hostcheck.bisect.trials import Trials
from hostcheck.checking import Report
from hostcheck.collectors.errors import InputError
from hostcheck.collectors.job_log.log import Log
from hostcheck.commands import options
from hostcheck.commands.ending import Finished
from hostcheck.commands.target import Target
from hostcheck.files import deliver
from hostcheck.fleet.hostlist import expand
from hostcheck.outputs.commands import bisect as forms
from hostcheck.outputs.terminal import complain, screen_for

_INTERRUPTED = 130
_USUAL_TIMEOUT = 600.0


def bisect(
    command: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[-- COMMAND...]",
            help="Give a short, repeatable run of the job. The default is `hostcheck probe --nccl`.",
        ),
    ] = None,
    hosts: Annotated[
        str | None,
        typer.Option(
            metavar="LIST",
            help="Also try subsets of these hosts. COMMAND gets each subset as {hosts} and its size as {count}.",
        ),
    ] = None,
    libraries: Annotated[
        list[str] | None, typer.Option("--library", metavar="PATH", help="Also try this build of NCCL. Repeatable.")
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(min=0.1, metavar="SECONDS", help="Count a run as hung after this many seconds. [default: 600]"),
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="REGEX",
            help="Search for the cause of a slow job. This pattern finds the speed in its output; higher is better.",
        ),
    ] = None,
    max_runs: Annotated[int, typer.Option(min=1, help="Stop after this many runs.")] = 100,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the changes to try, and run nothing.")] = False,
    logs: Annotated[str | None, typer.Option(metavar="FOLDER", help="Keep the logs in this new folder.")] = None,
    resume: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Continue the search that was saved in this folder.")
    ] = None,
    form: options.FormatOption = options.TextOrJson.text,
    output: options.OutputOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Rerun a failing job with one change at a time to find the cause. This starts real jobs.

    \b
    Example:
      hostcheck bisect --timeout 120 -- torchrun --nproc-per-node 8 train.py
    """
    if resume and (command or hosts or libraries or timeout or metric is not None or logs):
        raise InputError("--resume takes the command and its options from the folder, so give only --max-runs")
    folder = SearchFolder.open(resume) if resume else None
    request = folder.request if folder else _request(command or [], hosts, libraries or [], timeout, metric)
    report = Target(None, config).look("run")
    is_json = form is options.TextOrJson.json
    if output and output != "-":
        output = os.path.abspath(output)  # A resumed search changes to the job's directory.
    if dry_run:
        clues = (folder and folder.clues) or gather_clues(report, Log(), "", request.hosts)
        plan = _plan(request, clues, seeks_speed=request.metric is not None)
        text = forms.render_plan(plan, request, clues.nics, max_runs, screen_for(output))
        deliver(forms.plan_json(plan, request, clues.nics) if is_json else text, output)
        raise Finished(0)
    folder = folder or SearchFolder.create(logs, request)
    try:
        os.chdir(request.directory)
    except OSError as error:
        raise InputError(f"cannot enter the job's directory {request.directory}: {error.strerror}") from None
    raise Finished(_search(folder, report, max_runs, is_json, output))


def _request(
    command: list[str], listed: str | None, libraries: list[str], timeout: float | None, metric: str | None
) -> SearchRequest:
    hosts = expand(listed or "")
    has_place = any("{hosts}" in word for word in command)
    if command and listed is not None and not has_place:
        raise InputError("with --hosts, the command must contain {hosts}, as in `srun -w {hosts} -N {count} ...`")
    if has_place and not hosts:
        raise InputError("the command contains {hosts}, so name the hosts with --hosts")
    # In `--metric -- COMMAND`, the option takes the two dashes for its value.
    if metric in ("--", "busbw"):
        metric = ""
    try:
        re.compile(metric or "")
    except re.error as error:
        raise InputError(f"--metric is not a regular expression: {error}") from None
    found = [find_library(path) for path in libraries]
    return SearchRequest(
        command, os.getcwd(), hosts, own_variables(os.environ), found, timeout or _USUAL_TIMEOUT, metric
    )


def _plan(request: SearchRequest, clues: Clues, seeks_speed: bool) -> list[OptionGroup]:
    return make_plan(request.hosts, request.variables, request.libraries, clues, seeks_speed=seeks_speed)


def _search(folder: SearchFolder, report: Report, max_runs: int, is_json: bool, output: str | None) -> int:
    request = folder.request
    complain(f"each run's log goes to {folder.path}")
    trials = Trials(
        folder,
        max_runs,
        on_start=lambda number, title: complain(forms.start_line(number, title, max_runs, request.timeout)),
        on_end=lambda trial: complain(forms.end_line(trial)),
    )

    def original_log() -> tuple[Log, str]:
        """Return the log of the first run that failed, or else of the first run, and its first error."""
        failed = next((trial for trial in folder.trials if trial.outcome != "ok" and not any(trial.change)), None)
        path = folder.file((failed or folder.trials[0]).log) if folder.trials else ""
        if not os.path.exists(path):
            return Log(), ""
        log = read_log(path)
        return log, first_error_in(path, log) if failed else ""

    def plan(seeks_speed: bool) -> list[OptionGroup]:
        folder.clues = folder.clues or gather_clues(report, *original_log(), request.hosts)
        return _plan(request, folder.clues, seeks_speed)

    handlers = {number: signal.signal(number, signal.default_int_handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        answer = Search(trials.run, plan, len(request.hosts)).answer()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if request.metric is None and answer.usual_score is not None and not answer.cure and answer.is_complete:
        answer = answer._replace(result="not-reproduced")  # nccl-tests worked, and nothing made it faster
    log, first_error = original_log()
    folder.clues = folder.clues or Clues(first_error=first_error)
    explained = explain(answer, folder, report.outcome.findings, findings_in(log))
    deliver(forms.render_markdown(explained), folder.file("summary.md"))
    deliver(forms.render_json(explained) if is_json else forms.render_text(explained, screen_for(output)), output)
    if trials.was_interrupted:
        return _INTERRUPTED
    return 0 if answer.result in ("cured", "not-reproduced") else 1
