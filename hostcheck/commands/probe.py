import contextlib
import shlex
from collections.abc import Sequence
from typing import Annotated

import typer

from hostcheck.checking import judge
from hostcheck.collectors.errors import InputError
from hostcheck.collectors.host import collect
from hostcheck.collectors.names import fold
from hostcheck.collectors.nic.queue_pairs import read_queue_pairs
from hostcheck.collectors.sources.base import Source
from hostcheck.commands import options
from hostcheck.commands.ending import Finished
from hostcheck.commands.target import Target
from hostcheck.files import deliver
from hostcheck.outputs.commands.probe import render_json, render_text
from hostcheck.outputs.progress import progress
from hostcheck.outputs.terminal import complain, printable, screen_for
from hostcheck.probe import listener
from hostcheck.probe.channel import parse_address
from hostcheck.probe.measure import Deadline, Serve, loopback, measure
from hostcheck.probe.peer import peer_at
from hostcheck.probe.perftest import find_perftest
from hostcheck.probe.plan import MOST_QUEUE_PAIRS, MOST_SECONDS, Load, Plan, plans_for
from hostcheck.rules.inputs import Views
from hostcheck.rules.viewpoint import Viewpoint
from hostcheck.rules.views.fabric.measured import Measurement, Measurements
from hostcheck.rules.views.fabric.rails import Rails
from hostcheck.rules.views.job.jobs import LocalJob
from hostcheck.state.memory import MANUAL

_JOB_VIEW = Viewpoint(is_job=True)


def probe(
    peer: Annotated[str | None, typer.Option(metavar="HOST[:PORT]", help="Measure to `probe --listen` there.")] = None,
    listen: Annotated[
        str | None, typer.Option(metavar="ADDRESS[:PORT]", help="Serve one peer on this address; 0.0.0.0 is all.")
    ] = None,
    nics: Annotated[list[str] | None, typer.Option("--nic", metavar="NAME", help="Only these fabric NICs.")] = None,
    seconds: Annotated[int, typer.Option(min=2, max=MOST_SECONDS, help="How long to load each rail.")] = 5,
    queue_pairs: Annotated[int, typer.Option(min=1, max=MOST_QUEUE_PAIRS, help="How many to use on a rail.")] = 4,
    host_memory: Annotated[bool, typer.Option("--host-memory", help="Do not use GPU memory.")] = False,
    deadline: Annotated[int, typer.Option(min=1, max=86400, metavar="SECONDS", help="End by then.")] = 600,
    force: Annotated[bool, typer.Option("--force", help="Go ahead though the NICs are in use.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print perftest's commands, and send nothing.")] = False,
    capture: options.FromOption = None,
    form: options.FormatOption = options.TextOrJson.text,
    output: options.OutputOption = None,
    config: options.ConfigOption = None,
    host_root: options.HostRootOption = None,
    env: options.EnvOption = None,
) -> None:
    """Measure each rail's RDMA bandwidth against its line rate. This sends traffic."""
    if peer is not None and listen is not None:
        raise InputError("--listen is for one host, and --peer for the other")
    if capture is not None and not dry_run:
        raise InputError("a capture cannot be probed: --from needs --dry-run")
    peer_address = None if peer is None else parse_address(peer, "--peer")
    own_address = None if listen is None else parse_address(listen, "--listen")
    end, load, perftest = Deadline(deadline), Load(seconds, queue_pairs, not host_memory), find_perftest()
    target = Target(capture, config, host_root)
    host, policy = collect(target.source, variables=options.parse_variables(env), is_job=True), target.config.policy
    history = target.state().history(host.clock, MANUAL)
    views = Views(host, policy, history, _JOB_VIEW)
    plans = plans_for(views, perftest, [name for entry in nics or () for name in entry.replace(",", " ").split()])
    if dry_run:
        lines = (f"# {plan.rail}: {plan.obstacle}" if plan.obstacle else shlex.join(plan.argv(load)) for plan in plans)
        deliver("".join(f"{printable(line)}\n" for line in lines), output)
        raise Finished(0)

    def refuse_if_busy() -> None:
        if not force and (user := _user_of(plans, target.source, Views(host, policy, history, Viewpoint()))):
            raise InputError(f"{user}. A probe would slow a job, and read low itself. --force goes ahead")

    refuse_if_busy()
    if own_address:
        listener.listen(
            own_address, plans, perftest, end, allows_gpu=load.uses_gpu, refuse_if_busy=refuse_if_busy, say=complain
        )
        raise Finished(0)
    name, rails = peer and peer.partition(":")[0], [str(rail) for rail in views[Rails].all]
    with (
        peer_at(name, peer_address, rails, end)
        if name and peer_address
        else contextlib.nullcontext(loopback(perftest, end))
    ) as serve:
        measured = _measure_each(plans, load, serve, end)
    report = judge(host, policy, history, command="probe", viewpoint=_JOB_VIEW, extra=[Measurements(measured, name)])
    if not any(each.gbps or each.is_unreachable for each in measured):
        raise InputError(f"no rail could be measured. {measured[0]}: {measured[0].failure}")
    deliver(render_json(report) if form is options.TextOrJson.json else render_text(report, screen_for(output)), output)
    raise Finished(report.outcome.status)


def _measure_each(plans: Sequence[Plan], load: Load, serve: Serve, end: Deadline) -> tuple[Measurement, ...]:
    """One at a time, so that rails which share a PCIe switch do not slow each other."""
    measured: list[Measurement] = []
    with progress(len(plans)) as show:
        for plan in plans:
            show(f"measuring {plan.rail}", len(measured))
            measured.append(measure(plan, load, serve, end))
    return tuple(measured)


def _user_of(plans: Sequence[Plan], source: Source, views: Views) -> str | None:
    source.renew()
    pairs, devices = read_queue_pairs(source), {plan.rail.device.name for plan in plans}
    if not pairs.known:
        return f"cannot tell whether a job is using the NICs ({pairs})"
    if used := [pair for pair in pairs.value if pair.device in devices]:
        owner = next((f"pid {pair.thread}" for pair in used if pair.thread), "a process")
        return f"{owner} has queue pairs on {fold(pair.device for pair in used)}"
    # A job connects only at its first collective.
    return next((f"the {job} spans hosts" for job in views.known(LocalJob) if job.spans_hosts), None)
