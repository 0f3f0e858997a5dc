"""`hostcheck probe`: test the fabric by sending traffic."""

import contextlib
import shlex
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Annotated

import typer

from hostcheck.checking import judge
from hostcheck.collectors.errors import InputError
from hostcheck.collectors.host import collect
from hostcheck.commands import options
from hostcheck.commands.ending import BAD_INPUT, Finished
from hostcheck.commands.probe_hosts import Wanted, agent_commands, probe_hosts
from hostcheck.commands.target import Target
from hostcheck.files import deliver
from hostcheck.outputs.commands import probe_hosts as forms
from hostcheck.outputs.commands.probe import render_json, render_text
from hostcheck.outputs.progress import progress
from hostcheck.outputs.terminal import complain, printable, screen_for
from hostcheck.probe import listener
from hostcheck.probe.channel import parse_address
from hostcheck.probe.measure import Deadline, Serve, loopback, measure
from hostcheck.probe.peer import peer_at
from hostcheck.probe.perftest import find_perftest
from hostcheck.probe.plan import MOST_QUEUE_PAIRS, MOST_SECONDS, Load, Plan, plans_for
from hostcheck.probe.users import user_of_nics
from hostcheck.rules.inputs import Views
from hostcheck.rules.viewpoint import Viewpoint
from hostcheck.rules.views.fabric.measured import Measurement, Measurements
from hostcheck.rules.views.fabric.rails import Rails
from hostcheck.state.memory import MANUAL

_JOB_VIEW = Viewpoint(is_job=True)


class Format(str, Enum):
    text = "text"
    json = "json"
    html = "html"


def probe(
    hosts: Annotated[
        str | None,
        typer.Option(
            metavar="LIST",
            help="Test these hosts, such as gpu-[01-16]. The default is the hosts of the Slurm allocation.",
        ),
    ] = None,
    incast: Annotated[
        bool,
        typer.Option("--incast", help="Also congest each port, to test PFC and ECN. This can pause other traffic."),
    ] = False,
    nccl: Annotated[
        bool, typer.Option("--nccl", help="Run an all-reduce with the real NCCL instead of the RDMA tests.")
    ] = False,
    nccl_log: Annotated[
        str | None, typer.Option(metavar="FILE", help="Save NCCL's log of the all-reduce to this file.")
    ] = None,
    is_loopback: Annotated[
        bool, typer.Option("--loopback", help="Test only this host's NICs, even inside a Slurm allocation.")
    ] = False,
    peer: Annotated[
        str | None,
        typer.Option(metavar="HOST[:PORT]", help="Measure the bandwidth to a host that runs `probe --listen`."),
    ] = None,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS[:PORT]", help="Wait for one `probe --peer` on this address. 0.0.0.0 means all addresses."
        ),
    ] = None,
    nics: Annotated[
        list[str] | None, typer.Option("--nic", metavar="NAME", help="Test only these fabric NICs.")
    ] = None,
    seconds: Annotated[
        int, typer.Option(min=2, max=MOST_SECONDS, help="Send traffic on each rail for this many seconds.")
    ] = 5,
    queue_pairs: Annotated[
        int, typer.Option(min=1, max=MOST_QUEUE_PAIRS, help="Use this many RDMA queue pairs on each rail.")
    ] = 4,
    host_memory: Annotated[
        bool, typer.Option("--host-memory", help="Send from host memory instead of GPU memory.")
    ] = False,
    deadline: Annotated[
        int, typer.Option(min=1, max=86400, metavar="SECONDS", help="Stop the whole test after this many seconds.")
    ] = 600,
    force: Annotated[
        bool, typer.Option("--force", help="Run the test even if a job is using the NICs or GPUs.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the commands, and send nothing.")] = False,
    is_agent: Annotated[bool, typer.Option("--agent", hidden=True)] = False,
    capture: options.FromOption = None,
    form: Annotated[Format, typer.Option("--format", help="Choose the output format.")] = Format.text,
    output: options.OutputOption = None,
    config: options.ConfigOption = None,
    host_root: options.HostRootOption = None,
    env: options.EnvOption = None,
) -> None:
    """Test paths, bandwidth, PFC, ECN or NCCL between hosts. This sends traffic.

    \b
    Examples:
      hostcheck probe --hosts 'gpu-[01-16]'
      hostcheck probe --hosts 'gpu-[01-16]' --nccl
    """
    if is_agent:
        from hostcheck.probe.agent.main import serve_requests

        target = Target(None, config, host_root)
        serve_requests(target.source, target.config.policy)
    if capture is not None and not dry_run:
        raise InputError("a capture cannot be probed: --from needs --dry-run")
    if nccl_log and not nccl:
        raise InputError("--nccl-log needs --nccl")
    names = [name for entry in nics or () for name in entry.replace(",", " ").split()]
    load = Load(seconds, queue_pairs, not host_memory)
    wanted = Wanted(incast or not nccl, incast, nccl, names, load, options.parse_variables(env), force)
    uses_perftest = is_loopback or peer is not None or listen is not None or capture is not None
    if uses_perftest and (hosts is not None or incast or nccl):
        raise InputError("--hosts, --incast and --nccl cannot be used with --loopback, --peer, --listen or --from")
    commands = {} if uses_perftest else agent_commands(hosts, wanted)
    if commands and dry_run:
        deliver("".join(f"{printable(shlex.join(argv))}\n" for argv in commands.values()), output)
        raise Finished(0)
    if not commands and form is Format.html:
        raise InputError("--format html needs --hosts or --nccl")
    target, end = Target(capture, config, host_root), Deadline(deadline)
    if commands:
        raise Finished(_with_agents(commands, wanted, target, end, form, output, nccl_log))
    raise Finished(_with_perftest(target, wanted, end, peer, listen, dry_run, form, output))


def _with_agents(
    commands: Mapping[str, Sequence[str]],
    wanted: Wanted,
    target: Target,
    end: Deadline,
    form: Format,
    output: str | None,
    nccl_log: str | None,
) -> int:
    report = probe_hosts(commands, wanted, target.config.policy, end)
    if nccl_log:
        deliver("".join(report.logs.values()), nccl_log)
    if form is Format.text:
        deliver(forms.render_text(report, screen_for(output)), output)
    else:
        deliver(forms.render_json(report) if form is Format.json else forms.render_html(report), output)
    # A pre-flight check must not pass a host or a rail that it could not test.
    return report.outcome.status or (BAD_INPUT if report.outcome.blind_spots else 0)


def _with_perftest(
    target: Target,
    wanted: Wanted,
    end: Deadline,
    peer: str | None,
    listen: str | None,
    dry_run: bool,
    form: Format,
    output: str | None,
) -> int:
    if peer is not None and listen is not None:
        raise InputError("use --listen on one host and --peer on the other, not both together")
    peer_address = None if peer is None else parse_address(peer, "--peer")
    own_address = None if listen is None else parse_address(listen, "--listen")
    load, perftest = wanted.load, find_perftest()
    host, policy = collect(target.source, variables=wanted.variables, is_job=True), target.config.policy
    history = target.state().history(host.clock, MANUAL)
    views = Views(host, policy, history, _JOB_VIEW)
    plans = plans_for(views, perftest, wanted.nics)
    if dry_run:
        lines = (f"# {plan.rail}: {plan.obstacle}" if plan.obstacle else shlex.join(plan.argv(load)) for plan in plans)
        deliver("".join(f"{printable(line)}\n" for line in lines), output)
        return 0

    def refuse_if_busy() -> None:
        whole_host = Views(host, policy, history, Viewpoint())
        if not wanted.force and (user := user_of_nics((plan.rail for plan in plans), target.source, whole_host)):
            raise InputError(
                f"{user}. A probe would slow the job, and its own figures would be low. Use --force to probe anyway"
            )

    refuse_if_busy()
    if own_address:
        listener.listen(
            own_address, plans, perftest, end, allows_gpu=load.uses_gpu, refuse_if_busy=refuse_if_busy, say=complain
        )
        return 0
    name, rails = peer and peer.partition(":")[0], [str(rail) for rail in views[Rails].all]
    with (
        peer_at(name, peer_address, rails, end)
        if name and peer_address
        else contextlib.nullcontext(loopback(perftest, end))
    ) as serve:
        measured = _measure_each(plans, load, serve, end)
    report = judge(host, policy, history, command="probe", viewpoint=_JOB_VIEW, extra=[Measurements(measured, name)])
    if not any(result.gbps or result.is_unreachable for result in measured):
        raise InputError(f"no rail could be measured. {measured[0]}: {measured[0].failure}")
    deliver(render_json(report) if form is Format.json else render_text(report, screen_for(output)), output)
    return report.outcome.status


def _measure_each(plans: Sequence[Plan], load: Load, serve: Serve, end: Deadline) -> tuple[Measurement, ...]:
    """Measure the rails one at a time, so that rails which share a PCIe switch do not slow each other."""
    measured: list[Measurement] = []
    with progress(len(plans)) as show:
        for plan in plans:
            show(f"measuring {plan.rail}", len(measured))
            measured.append(measure(plan, load, serve, end))
    return tuple(measured)
