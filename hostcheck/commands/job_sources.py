"""Finds a job's hosts and output, and collects what they say, of now or of the time when it ran."""

import contextlib
import math
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from hostcheck.collectors.errors import InputError
from hostcheck.commands.job_agent import LocalHost
from hostcheck.commands.log_files import policy_for_other_hosts, read_job_log
from hostcheck.fleet.documents import find_inputs
from hostcheck.fleet.hostlist import expand
from hostcheck.job.answers import Answer, read_answer
from hostcheck.job.judging import Gathered, Logged
from hostcheck.log_checking import judge_log
from hostcheck.outputs.progress import progress
from hostcheck.probe.agents import Agents
from hostcheck.probe.measure import Deadline
from hostcheck.remote import kubernetes, slurm
from hostcheck.remote.commands import command_on
from hostcheck.rules.finding import BlindSpot
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.fabric.reference_host import ReferenceHost
from hostcheck.rules.views.fleet.hosts import host_list
from hostcheck.rules.views.fleet.symptoms import SAME_TIME
from hostcheck.rules.views.logs.dumped import hosts_of_ranks
from hostcheck.rules.views.logs.logged import LoggedJob

_SECONDS_TO_ANSWER = 30  # beyond the sample
_SECONDS_FOR_THE_LAST = 8  # once most hosts have answered
_HOSTS_THAT_ASK_RAS = 2
_MOST_HOSTS = 4096
_MOST_POD_LOGS = 64


class JobRequest(NamedTuple):
    """What the user asked for."""

    job: str | None  # slurm:4711, pod:NAMESPACE/NAME or pid:4242
    hosts: Sequence[str]
    seconds: float
    config: str | None


def job_id(text: str) -> str:
    """Return a job's id from the way people write it. A bare number is Slurm's, and a bare name is Kubernetes'."""
    if re.fullmatch(r"(slurm:)?\d+([_+]\d+)?|slurm:\w+", text, re.ASCII):
        return f"slurm:{text.removeprefix('slurm:')}"
    if re.fullmatch(r"pid:\d+", text, re.ASCII):
        return text
    if re.fullmatch(r"(pod:)?([a-z0-9][a-z0-9-]*/)?[a-z][a-z0-9.-]*", text):
        return f"pod:{text.removeprefix('pod:')}"
    raise InputError(f'"{text}" is not a job. Give a Slurm job\'s number, a Kubernetes NAMESPACE/NAME, or pid:PID')


def parse_hosts(listed: str | None) -> list[str]:
    hosts = expand(listed or "")
    if listed is not None and not 0 < len(hosts) <= _MOST_HOSTS:
        raise InputError(f"--hosts takes 1 to {_MOST_HOSTS:,} hosts")
    return hosts


def gather_live(request: JobRequest) -> Gathered:
    """Reach the job through its scheduler if that knows it, or else by ssh to the given hosts, or else only here."""
    local = None
    if not request.job and not request.hosts:
        local = LocalHost(request.config)
        request = request._replace(job=_only_job(local))
    kind, _, name = (request.job or "").partition(":")
    try:
        found = slurm.find_job(name) if kind == "slurm" else None
        namespace, _, pod = name.rpartition("/")
        workload = kubernetes.find_workload(namespace or None, pod) if kind == "pod" else None
    except InputError as error:
        return _without_scheduler(request, local, str(error))
    if found:
        return _from_slurm(found, request)
    return _from_kubernetes(workload, request) if workload else _without_scheduler(request, local, "")


def _only_job(local: LocalHost) -> str:
    """Return the job that a user who names none must mean."""
    if allocation := slurm.current_allocation():
        return f"slurm:{allocation.job}"
    jobs = local.job_ids()
    if not jobs:
        with contextlib.suppress(InputError):
            jobs = [f"slurm:{number}" for number in slurm.running_jobs()]
    if not jobs:
        raise InputError(f"no job was found on {local.name}. Name one, or give its hosts with --hosts")
    if len(jobs) > 1:
        raise InputError(f"{len(jobs)} jobs are running, so name one of them: {', '.join(jobs[:20])}")
    return jobs[0]


def _without_scheduler(request: JobRequest, local: LocalHost | None, why: str) -> Gathered:
    names = [request.job] if request.job else []
    # A pid, or the name of one pod, does not tell the job's other hosts which of their jobs is meant.
    wanted = [name for name in names if name.startswith("slurm:")]
    if request.hosts:
        answers, silent = _ask(request.hosts, _sampling(wanted, request), request.seconds, command_on)
        if names and not any(answer.sample.launches or answer.sample.meetings for answer in answers.values()):
            past, _ = _ask(list(answers), _during(names), 0, command_on)
            return _remembered(names, past, silent) or Gathered(names, answers, silent)
        return Gathered(names, answers, silent)
    local = local or LocalHost(request.config)
    if why and request.job not in local.job_ids():
        past = {local.name: read_answer(local.past(names, 0, math.inf), local.name)}
        if gathered := _remembered(names, past, {}):
            return gathered
        raise InputError(f"{request.job} was not found on {local.name}, and {why}. Give its hosts with --hosts")
    with progress(None) as show:
        show(f"sampling {local.name} for {request.seconds:g} s", 0)
        answer = read_answer(local.sample(names, request.seconds, asks_ras=True), local.name)
    others = [BlindSpot(f"the job's other hosts, if it has any ({why})", "give them with --hosts")] if why else []
    return Gathered(names, {local.name: answer}, not_seen=others)


def _remembered(names: Sequence[str], past: Mapping[str, Answer], silent: Mapping[str, str]) -> Gathered | None:
    """Return a job that no longer runs and that no scheduler knows, if its hosts' history has it."""
    if not any(answer.report.findings for answer in past.values()):
        return None
    return Gathered(
        names, past, silent, ending="it no longer runs", not_seen=[BlindSpot("its output", "give it with --log")]
    )


def _during(names: Sequence[str]) -> list[str]:
    return ["--period=0,inf", *(f"--only={name}" for name in names)]


def _from_slurm(job: slurm.SlurmJob, request: JobRequest) -> Gathered:
    names, hosts = [f"slurm:{job.number}"], request.hosts or job.hosts
    if job.has_ended:
        return _from_the_past(job, names, hosts, request)
    if not job.hosts:
        raise InputError(f"Slurm job {job.number} has no hosts yet: its state is {job.state}")
    reachable = set(job.hosts) if job.state == "RUNNING" else set()

    def command(host: str, arguments: Sequence[str]) -> list[str]:
        return command_on(host, arguments, slurm_job=job.number if host in reachable else None)

    answers, silent = _ask(hosts, _sampling(names, request), request.seconds, command)
    if reachable and not answers:  # The job may have used up its steps, or srun may be missing here.
        answers, by_ssh = _ask(hosts, _sampling(names, request), request.seconds, command_on)
        silent = {host: f"{silent[host]}; by ssh: {why}" for host, why in by_ssh.items()}
    return Gathered(names, answers, silent, has_all_hosts=set(hosts) >= set(job.hosts))


def _from_the_past(job: slurm.SlurmJob, names: Sequence[str], hosts: Sequence[str], request: JobRequest) -> Gathered:
    end = job.end or time.time()
    # A fault that ended the job is found by the next check, which may come some minutes later.
    period = f"--period={job.start or end:.0f},{end + SAME_TIME:.0f}"
    answers, silent = _ask(hosts, [period], 0, command_on)
    logged, not_seen = _read_output(job.output_files, request)
    if unrecorded := [host for host, answer in answers.items() if answer.sample.why_incomplete]:
        not_seen.append(
            BlindSpot(f"the history of {host_list(unrecorded)}", "run the timer or `hostcheck serve` there")
        )
    return Gathered(names, answers, silent, ending=job.state, end_time=end, logged=logged, not_seen=not_seen)


def judge_logs(paths: list[str], config: str | None) -> Logged:
    """Judge files that are all of one job, as `nccl --log` does."""
    log = read_job_log(paths)
    views = Views(policy_for_other_hosts(config), log, ReferenceHost(None))
    return Logged(judge_log(views), hosts_of_ranks(log, views[LoggedJob]))


def _read_output(paths: Iterable[str], request: JobRequest) -> tuple[Logged | None, list[BlindSpot]]:
    """Judge a job's output files.

    The job chose these paths, so only regular files are read: a pipe or a device might never end.
    """
    paths = list(paths)
    try:
        if files := list(filter(os.path.isfile, paths)):
            return judge_logs(files, request.config), []
        why = f"{paths[0]} is not a file here" if paths else "the scheduler names no file"
    except InputError as error:
        why = str(error).partition(". ")[0]
    return None, [BlindSpot(f"the job's output ({why})", "give it with --log")]


def _from_kubernetes(workload: kubernetes.Workload, request: JobRequest) -> Gathered:
    title = f"workload {(request.job or '').removeprefix('pod:')}"

    def command(host: str, arguments: Sequence[str]) -> list[str]:
        return command_on(host, arguments, pod=workload.ways_in.get(host))

    if workload.has_ended:
        with tempfile.TemporaryDirectory() as folder:
            for pod in workload.finished[:_MOST_POD_LOGS]:
                with contextlib.suppress(InputError), open(f"{folder}/{pod.name}.log", "w", encoding="utf-8") as file:
                    file.write(kubernetes.pod_log(pod))
            logged, not_seen = _read_output(find_inputs([folder]), request)
        answers, silent = _ask(list(workload.ways_in), _during(workload.ids), 0, command)
        if not workload.has_agents:
            not_seen.append(BlindSpot("the history of its nodes", "run `hostcheck history` on them"))
        ending = "its pods have finished"
        return Gathered(workload.ids, answers, silent, title=title, ending=ending, logged=logged, not_seen=not_seen)
    # From inside a pod, a job does not show the pod's name, and there is no other job to leave out.
    names = workload.ids if workload.has_agents else []
    answers, silent = _ask(request.hosts or list(workload.ways_in), _sampling(names, request), request.seconds, command)
    has_all_hosts = not request.hosts
    return Gathered(names, answers, silent, workload.unstarted, has_all_hosts, title)


def _sampling(names: Sequence[str], request: JobRequest) -> list[str]:
    return [f"--sample={request.seconds:g}", *(f"--only={name}" for name in names)]


def _ask(
    hosts: Sequence[str], arguments: Sequence[str], seconds: float, command: Callable[[str, Sequence[str]], list[str]]
) -> tuple[dict[str, Answer], dict[str, str]]:
    """Run the agent on all hosts at once. Return the answers, and why each of the other hosts gave none."""
    commands = {}
    for place, host in enumerate(hosts):
        ras = ["--ask-ras"] if place < _HOSTS_THAT_ASK_RAS else []
        commands[host] = command(host, ["job", "--agent", *arguments, *ras])
    answers: dict[str, Answer] = {}
    damaged: dict[str, str] = {}
    limit = seconds + _SECONDS_TO_ANSWER + len(hosts) / 10  # Slurm and sshd start only so many at a time.
    doing = f"sampling for {seconds:g} s" if seconds else "reading the hosts' history"
    with progress(len(hosts)) as show, Agents(commands, Deadline(2 * limit)) as agents:
        show(f"{doing}: 0 of {len(hosts)} hosts have answered", 0)
        for host, document in agents.answers({host: {} for host in hosts}, limit, _SECONDS_FOR_THE_LAST):
            try:
                answers[host] = read_answer(document, host, host)
            except InputError as error:
                damaged[host] = str(error)
            show(f"{doing}: {len(answers)} of {len(hosts)} hosts have answered", len(answers))
    return answers, agents.lost | damaged
