import re
from enum import Enum
from typing import Annotated

import typer

from hostcheck.checking import judge
from hostcheck.collectors.errors import InputError
from hostcheck.collectors.host import collect
from hostcheck.collectors.machine.numa import read_cores
from hostcheck.commands import options
from hostcheck.commands.target import Target
from hostcheck.files import deliver
from hostcheck.outputs.commands import affinity as forms
from hostcheck.outputs.terminal import complain, screen_for
from hostcheck.rules.views.topology.best_gpus import best_gpus, faults_of
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.paths import Paths
from hostcheck.rules.views.topology.placement import Placement
from hostcheck.state.memory import MANUAL


class Format(str, Enum):
    text = "text"
    json = "json"
    gres = "gres"
    env = "env"


def affinity(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="Run this command, with --local-rank.")
    ] = None,
    capture: options.FromOption = None,
    form: Annotated[Format, typer.Option("--format", help="Choose the output format.")] = Format.text,
    output: options.OutputOption = None,
    config: options.ConfigOption = None,
    host_root: options.HostRootOption = None,
    count: Annotated[
        int | None, typer.Option("--gpus", min=1, help="Choose only this many GPUs, and prefer those without faults.")
    ] = None,
    gres_type: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="With --format gres, name the GPU type as slurm.conf does, such as h100."),
    ] = None,
    local_rank: Annotated[
        int | None, typer.Option(min=0, help="Run COMMAND pinned to the CPUs and the NIC of this local rank's GPU.")
    ] = None,
) -> None:
    """Show each GPU's NIC, NUMA node and CPUs, or pin a rank to them.

    \b
    Examples:
      hostcheck affinity --format gres
      hostcheck affinity --local-rank 0 -- python train.py
    """
    if bool(command) != (local_rank is not None) or (command and (capture or count or host_root)):
        raise InputError(
            "to run a rank, use `hostcheck affinity --local-rank R -- COMMAND` without --from, --gpus or --host-root"
        )
    if gres_type is not None and (form is not Format.gres or not re.fullmatch(r"[\w.+-]+", gres_type, re.ASCII)):
        raise InputError("--gres-type needs --format gres, and takes one word, such as the h100 in Gres=gpu:h100:8")
    target = Target(capture, config, host_root)
    if command:
        from hostcheck.collectors.sources.files_only import FilesOnly

        target.source = FilesOnly(target.config.deadline)
    host, state = collect(target.source), target.state()
    history, held = state.history(host.clock, MANUAL), state.still_held(host.clock)
    report = judge(host, target.config.policy, history, rules=None if count else (), held=held)
    if not (gpus := report.views[Placement].gpus):
        raise InputError(f"{'the input' if capture else 'this host'} shows no GPU")
    if command and local_rank is not None:
        from hostcheck.pinning import execute_pinned, gpu_of_rank

        execute_pinned(gpu_of_rank(gpus, local_rank), command)
    if count and count > len(gpus):
        raise InputError(f"--gpus asks for {count} GPUs, but there are only {len(gpus)}")
    has_gap = not count and form is Format.env and host.nvidia.health.known and forms.has_gap_in_numbers(report)
    if has_gap:
        report = judge(host, target.config.policy, history, held=held)
        gpus = report.views[Placement].gpus
    findings = report.outcome.findings
    chosen = best_gpus(gpus, count, report.views[Devices], report.views[Paths], findings) if count else gpus
    if has_gap:
        chosen = forms.without_dead(report, chosen)
    for placed in gpus:
        if faults := faults_of(placed, findings):
            choice = "is taken for want of a better one" if placed in chosen else "is passed over"
            complain(f"{placed} {choice}: {faults[0].rule}, {faults[0].summary}")
    render = {
        Format.text: lambda: forms.as_table(chosen, screen_for(output)),
        Format.json: lambda: forms.as_json(report, chosen),
        Format.env: lambda: forms.as_environment(report, chosen),
        Format.gres: lambda: forms.as_gres(
            report, chosen, host.numa.map(lambda nodes: read_cores(target.source, nodes.values()).value), gres_type
        ),
    }
    deliver(render[form](), output)
