from enum import Enum
from typing import Annotated

import typer

from hostcheck.collectors.errors import InputError
from hostcheck.commands import options
from hostcheck.commands.ending import Finished, exit_status
from hostcheck.files import deliver
from hostcheck.outputs.terminal import screen_for

_SHORTEST_SAMPLE, _LONGEST_SAMPLE = 2, 3600


class Format(str, Enum):
    text = "text"
    json = "json"
    html = "html"


def job(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[ID]", help="Name the job: a Slurm job number, a pod or workload as NAMESPACE/NAME, or pid:PID."
        ),
    ] = None,
    hosts: Annotated[
        str | None, typer.Option(metavar="HOSTLIST", help="Reach the job on these hosts by ssh, such as gpu-[01-16].")
    ] = None,
    sample: Annotated[float, typer.Option(metavar="SECONDS", help="Watch the job for this many seconds.")] = 10,
    saved: Annotated[
        list[str] | None,
        typer.Option(
            "--from",
            metavar="PATH",
            help="Read saved input instead of a live job: this command's JSON, or the hosts' reports or captures.",
        ),
    ] = None,
    logs: Annotated[
        list[str] | None,
        typer.Option("--log", metavar="PATH", help="Read the job's log or dumps from this file or folder. Repeatable."),
    ] = None,
    form: Annotated[Format, typer.Option("--format", help="Choose the output format.")] = Format.text,
    output: options.OutputOption = None,
    config: options.ConfigOption = None,
    is_agent: Annotated[bool, typer.Option("--agent", hidden=True)] = False,
    only: Annotated[list[str] | None, typer.Option(hidden=True)] = None,
    asks_ras: Annotated[bool, typer.Option("--ask-ras", hidden=True)] = False,
    period: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Say why a job is slow, hung or failed, across all its hosts.

    \b
    Examples:
      hostcheck job 4711
      hostcheck job --log slurm-4711.out
    """
    if not _SHORTEST_SAMPLE <= sample <= _LONGEST_SAMPLE:
        raise InputError(f"--sample takes {_SHORTEST_SAMPLE} to {_LONGEST_SAMPLE} seconds")
    if is_agent:
        from hostcheck.commands.job_agent import answer

        answer(only or [], sample, asks_ras, period)
        return
    if hosts is not None and (saved or logs):
        raise InputError("--hosts samples a live job, so it cannot be used with --from or --log")
    # These load only here, because `hostcheck --help` imports every command.
    from hostcheck.commands.job_saved import gather_saved
    from hostcheck.commands.job_sources import JobRequest, gather_live, job_id, judge_logs, parse_hosts
    from hostcheck.commands.log_files import policy_for_other_hosts
    from hostcheck.job.judging import Gathered, judge_job
    from hostcheck.outputs.job import html, text
    from hostcheck.outputs.job import json as as_json

    wanted, policy = None if name is None else job_id(name), policy_for_other_hosts(config)
    if saved:
        gathered = gather_saved(saved, wanted, config)
    elif logs:
        gathered = Gathered([wanted] if wanted else [], {})
    else:
        gathered = gather_live(JobRequest(wanted, parse_hosts(hosts), sample, config))
    report = judge_job(gathered._replace(logged=judge_logs(logs, config)) if logs else gathered, policy)
    if form is Format.text:
        deliver(text.render(report, screen_for(output)), output)
    else:
        deliver(as_json.render(report) if form is Format.json else html.render(report), output)
    raise Finished(exit_status(report.outcome))
