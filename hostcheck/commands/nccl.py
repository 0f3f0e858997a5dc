from typing import Annotated

import typer

from hostcheck.checking import Report
from hostcheck.collectors.errors import InputError
from hostcheck.collectors.fact import Unseen
from hostcheck.collectors.host import collect
from hostcheck.collectors.job.nccl_settings import Settings
from hostcheck.collectors.job.pod_process import find_pod_process
from hostcheck.collectors.sources.decoding import decode_text
from hostcheck.commands import options
from hostcheck.commands.ending import Finished, exit_status
from hostcheck.commands.options import TextOrJson
from hostcheck.commands.target import Target
from hostcheck.files import deliver
from hostcheck.outputs.commands import nccl as forms
from hostcheck.outputs.commands.nccl_conf import merged_conf
from hostcheck.outputs.report.json import dump
from hostcheck.outputs.terminal import complain, screen_for
from hostcheck.rules.viewpoint import Viewpoint
from hostcheck.rules.views.fabric.suggestion import suggest
from hostcheck.rules.views.nccl.setups import NcclSetups
from hostcheck.rules.views.nccl.transport import TransportChoices


def nccl(
    more_logs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE...]", help="Read these logs too. They follow --log, so that a shell pattern works."
        ),
    ] = None,
    capture: options.FromOption = None,
    pid: Annotated[
        int | None, typer.Option(min=1, help="Use the environment, libraries and devices that this process sees.")
    ] = None,
    pod: Annotated[
        str | None,
        typer.Option(metavar="NAMESPACE/NAME", help="Use the environment, libraries and devices that this pod sees."),
    ] = None,
    logs: Annotated[
        list[str] | None,
        typer.Option(
            "--log", metavar="FILE", help="Read a job's log from this file or folder, or - for standard input."
        ),
    ] = None,
    wants_settings: Annotated[
        bool, typer.Option("--suggest", help="Print an nccl.conf with the recommended settings.")
    ] = False,
    for_shell: Annotated[
        bool, typer.Option("--export", help="Print the recommended settings as export commands for a shell.")
    ] = False,
    form: options.FormatOption = TextOrJson.text,
    output: options.OutputOption = None,
    config: options.ConfigOption = None,
    host_root: options.HostRootOption = None,
    env: options.EnvOption = None,
) -> None:
    """Show which network NCCL will use here, or used in a job's log.

    \b
    Examples:
      hostcheck nccl
      hostcheck nccl --log slurm-4711.out
    """
    if more_logs and not logs:
        raise InputError(f"to read {more_logs[0]} as a log, put --log before it")
    if logs:
        if pid or pod or env or wants_settings or for_shell:
            raise InputError("--log cannot be used with --pid, --pod, --env or --suggest")
        from hostcheck.commands.nccl_log import report_on_logs

        raise Finished(report_on_logs([*logs, *(more_logs or ())], form, output, config, capture))
    target, variables = Target(capture, config, host_root), options.parse_variables(env)
    if pod is not None:
        if pid:
            raise InputError("give --pid or --pod, not both")
        pid = find_pod_process(target.source, collect(target.source).processes, pod.removeprefix("pod:"))
    viewpoint = Viewpoint(True, pid)
    if pid and not (environment := target.source.read(f"/proc/{pid}/environ", 1)).known:
        raise InputError(f"there is no process {pid}" if environment.absent else f"cannot read {environment}")
    report = target.look("nccl", variables, viewpoint)
    if not (wants_settings or for_shell):
        deliver(forms.as_json(report) if form is TextOrJson.json else forms.as_text(report, screen_for(output)), output)
        raise Finished(exit_status(report.outcome))
    try:
        suggestions = list(suggest(report.views))
    except Unseen as unseen:
        raise InputError(f"cannot suggest settings: {unseen}") from None
    settings = {each.name: each.value for each in suggestions}
    after = target.look("nccl", variables | settings, viewpoint)
    if form is TextOrJson.json or for_shell:
        deliver(dump(settings) if form is TextOrJson.json else forms.as_exports(suggestions), output)
    else:
        own = report.views[NcclSetups].all[0].settings
        # Forcing verbs makes every job fail while RDMA cannot be used, and an older setting could prevent its use.
        if not (_uses_rdma(after) and (_uses_rdma(report) or "NCCL_NET" in own.values)):
            suggestions = [each for each in suggestions if each.name != "NCCL_NET"]
            if "NCCL_NET" not in own.values and "NCCL_NET" in settings:
                del settings["NCCL_NET"]
                after = target.look("nccl", variables | settings, viewpoint)
        whose = " in the pod (or set these under its env)" if report.views[NcclSetups].all[0].is_in_pod else ""
        deliver(merged_conf(_site_conf(target, own, pid), suggestions, own, whose), output)
    for finding in after.outcome.findings:
        if finding.is_alarm:
            complain(f"these settings do not fix {finding.rule}: {finding.summary}")


def _uses_rdma(report: Report) -> bool:
    return report.views[TransportChoices].of(report.views[NcclSetups].all[0]).transport.or_none() == "rdma"


def _site_conf(target: Target, settings: Settings, pid: int | None) -> str:
    if pid:  # A job's file is a stranger's, so only what was safely read of it is shown.
        lines = (
            each for each in (*settings.values.values(), *settings.overridden) if each.file == settings.system_file
        )
        return "".join(f"{each.name}={each.value}\n" for each in lines)
    content = target.source.read(settings.system_file).if_absent(b"")
    if not content.known and target.source.live:
        raise InputError(f"cannot keep the site's settings: {content}")
    return decode_text(content.assuming(b""))
