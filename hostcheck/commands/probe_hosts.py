"""`hostcheck probe --hosts` and `--nccl`: experiments that the agents on several hosts carry out."""

import datetime
import io
import os
import secrets
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.job_log.log import Log
from hostcheck.collectors.job_log.reader import read_into
from hostcheck.collectors.libraries import NCCL
from hostcheck.collectors.names import fold
from hostcheck.fleet.hostlist import expand
from hostcheck.outputs.commands.probe_hosts import ProbeReport
from hostcheck.outputs.progress import progress
from hostcheck.probe.agents import Agents
from hostcheck.probe.all_reduce import run_all_reduce
from hostcheck.probe.experiments import probe_fabric
from hostcheck.probe.measure import Deadline
from hostcheck.probe.plan import Load
from hostcheck.probe.protocol import VERSION
from hostcheck.remote.commands import command_on
from hostcheck.remote.slurm import current_allocation
from hostcheck.rules.catalogue import Command, all_rules
from hostcheck.rules.engine import evaluate
from hostcheck.rules.finding import BlindSpot
from hostcheck.rules.inputs import Views
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.probed import FabricProbe, NcclRun
from hostcheck.rules.views.logs.logged import LoggedJob

_HELLO_SECONDS = 120
_ALL_REDUCE_SECONDS = 180
_SECONDS_TO_GATHER = 10  # kept back from the deadline, to collect the logs of hung ranks


class Wanted(NamedTuple):
    """What the user asked of the probe."""

    tests_fabric: bool
    incast: bool
    nccl: bool
    nics: Sequence[str]
    load: Load
    variables: Mapping[str, str]
    force: bool


def agent_commands(listed: str | None, wanted: Wanted) -> dict[str, list[str]]:
    """Return, by host, the command that starts its agent. It is empty if this host is to test only its own NICs."""
    arguments = ["probe", "--agent"]
    allocation = current_allocation()
    hosts = expand(listed or "")
    # Under `srun hostcheck probe`, every host runs its own probe, and they would disturb each other.
    if listed is None and allocation and os.environ.get("SLURM_STEP_NUM_TASKS", "1") == "1":
        hosts = allocation.hosts
    if wanted.tests_fabric and len(hosts) < 2:
        if listed is not None or wanted.incast:
            raise InputError("testing the fabric needs at least two hosts: name them with --hosts")
        return {}
    if not hosts:
        return {os.uname().nodename: [sys.executable, "-m", "hostcheck", *arguments]}
    commands = {}
    for host in hosts:
        slurm_job = allocation.job if allocation and host in allocation.hosts else None
        commands[host] = command_on(host, arguments, slurm_job=slurm_job)
    return commands


def probe_hosts(
    commands: Mapping[str, Sequence[str]], wanted: Wanted, policy: Policy, deadline: Deadline
) -> ProbeReport:
    """Start an agent on each host by its command, run the experiments, and judge them."""
    names = list(commands)
    fabric = run = None
    logs: dict[str, str] = {}
    with progress(None) as show_progress, Agents(commands, deadline) as agents:

        def show(text: str) -> None:
            show_progress(text, 0)

        _greet(agents, names, wanted, show)
        if wanted.tests_fabric:
            fabric = probe_fabric(agents, names, wanted.load, policy.thresholds.bandwidth_share, wanted.incast, show)
            if not fabric.paths:
                (host, nic), why = next(iter(fabric.left_out.items()), ((names[0], ""), "no other host has its rails"))
                raise InputError(f"no path could be tested. {f'{nic} of {host}' if nic else host}: {why}")
        if wanted.nccl:
            seconds = min(_ALL_REDUCE_SECONDS, max(1, deadline.left() - _SECONDS_TO_GATHER))
            run, logs = run_all_reduce(agents, names, seconds, show)
    return judge_probe(names, fabric, run, logs, agents.lost, policy)


def _greet(agents: Agents, names: Sequence[str], wanted: Wanted, show: Callable[[str], None]) -> None:
    """Give the agents the user's settings, and refuse to go on if a job is using any of the hosts."""
    show(f"starting hostcheck on {fold(names)}")
    variables = {name: value for name, value in os.environ.items() if name.startswith(NCCL.variables.prefixes)}
    if "ccl" in os.environ.get("LD_PRELOAD", ""):
        variables["LD_PRELOAD"] = os.environ["LD_PRELOAD"]
    hello = {
        "do": "hello",
        "version": VERSION,
        "token": secrets.token_hex(16),
        "variables": variables | dict(wanted.variables),
        "nics": wanted.nics,
        "uses_gpus": wanted.nccl,
        "tests_fabric": wanted.tests_fabric,
    }
    answers = agents.ask(dict.fromkeys(names, hello), _HELLO_SECONDS)
    if not answers:
        raise InputError(f"the probe could not start on {fold(names)}. On {names[0]}: {agents.lost[names[0]]}")
    if (busy := [host for host, answer in answers.items() if answer["user"]]) and not wanted.force:
        raise InputError(
            f"{fold(busy)} may be in use. On {busy[0]}, {answers[busy[0]]['user']}. A probe would slow a job, and "
            "its own figures would be low. Use --force to probe anyway"
        )


def judge_probe(
    names: Sequence[str],
    fabric: FabricProbe | None,
    run: NcclRun | None,
    logs: Mapping[str, str],
    lost: Mapping[str, str],
    policy: Policy,
) -> ProbeReport:
    """Apply the fabric's rules, the all-reduce's rules, and the rules for logs to NCCL's own log."""
    log = Log()
    for host, text in logs.items():
        for _ in read_into(log, io.BytesIO(text.encode(errors="replace")), host):
            pass
    views = Views(policy, log, *filter(None, (fabric, run)))
    inputs: dict[Command, object] = {"probe --hosts": fabric, "probe --nccl": run, "nccl --log": not log.is_empty}
    commands = tuple(command for command, given in inputs.items() if given)
    rules = [rule for rule in all_rules().values() if not set(commands).isdisjoint(rule.commands)]
    today = datetime.datetime.now(datetime.timezone.utc).date()
    outcome = evaluate(rules, commands, views, hostname=fold(names), today=today)
    left_out = {(host, ""): why for host, why in lost.items()} | dict(fabric.left_out if fabric else {})
    outcome = outcome._replace(blind_spots=_blind_spots(left_out))
    job = views[LoggedJob]
    return ProbeReport(tuple(names), outcome, fabric, run, _transport(job), job.gpudirect, logs)


def _blind_spots(left_out: Mapping[tuple[str, str], str]) -> tuple[BlindSpot, ...]:
    parts: dict[tuple[str, str], list[str]] = {}
    for (host, nic), why in left_out.items():
        parts.setdefault((nic, why), []).append(host)
    spots = []
    for (nic, why), hosts in parts.items():
        name = f"{nic} of {fold(hosts)}" if nic else fold(hosts)
        spots.append(BlindSpot(f"{name} ({why})", "remove the cause and probe again"))
    return tuple(spots)


def _transport(job: LoggedJob) -> str:
    """Return the transport between the hosts.

    NCCL chooses a network on one host too, but does not use it. One host on TCP slows all of them.
    """
    if not job.transport or all(host.spans_hosts is False for host in job.hosts):
        return "none"
    return "rdma" if job.transport == "rdma" else "socket"
