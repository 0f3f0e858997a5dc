"""`hostcheck nccl --log`: what a job did, from its logs."""

import contextlib
import os
import sys

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.job_log.log import Log
from hostcheck.collectors.job_log.reader import read_into
from hostcheck.collectors.names import natural
from hostcheck.commands.ending import exit_status
from hostcheck.commands.options import FromOption, TextOrJson
from hostcheck.commands.target import Target
from hostcheck.config import load_config
from hostcheck.files import deliver
from hostcheck.log_checking import alarms_of_host, joined, judge_log
from hostcheck.outputs.commands.nccl_log import render_json, render_text
from hostcheck.outputs.progress import progress
from hostcheck.outputs.terminal import complain, screen_for
from hostcheck.rules.inputs import Views
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.reference_host import ReferenceHost, reference_host
from hostcheck.rules.views.logs.logged import LoggedJob
from hostcheck.rules.views.logs.separate_jobs import files_by_job


def report_on_logs(
    paths: list[str], form: TextOrJson, output: str | None, config: str | None, capture: FromOption
) -> int:
    policy, host = policy_for_other_hosts(config), Target(capture).look("run") if capture else None
    hostname = (host and host.host.system.hostname.or_none()) or "the host of --from"
    reference = reference_host(host.views, hostname) if host else ReferenceHost(None)
    log = read_job_log(paths)
    views = Views(policy, log, reference)
    jobs = [log.files] if "-" in paths else files_by_job(log)  # Standard input cannot be read again.
    parts = (
        [views]
        if len(jobs) == 1
        else [Views(policy, _read(files, must_be_readable=False), reference) for files in jobs]
    )
    outcomes = [
        judge_log(part) for part in parts if part is views or not part[Log].is_empty or not part[Log].dumps.is_empty
    ]
    if host and any(outcome.status for outcome in outcomes):
        outcomes.append(alarms_of_host(host.outcome, hostname))
    outcome, job = joined(outcomes), views[LoggedJob]
    is_json = form is TextOrJson.json
    deliver(
        render_json(job, outcome, log, jobs) if is_json else render_text(job, outcome, log, screen_for(output), jobs),
        output,
    )
    return exit_status(outcome)


def read_job_log(paths: list[str]) -> Log:
    """Read a job's output and dumps. Raises InputError if they hold nothing to judge."""
    log = _read(paths)
    if log.is_empty and log.dumps.is_empty:
        for why in log.unread.values():
            complain(why)
        where = log.files[0] if len(log.files) == 1 else "these files"
        raise InputError(
            f"found no line from NCCL, a similar library, PyTorch or nccl-tests in {where}, "
            "and no error or dump of a job. "
            "Run the job with NCCL_DEBUG=INFO, and give its standard output, or the files that NCCL_DEBUG_FILE names"
        )
    return log


def policy_for_other_hosts(config: str | None) -> Policy:
    """Return the policy in `config`, or the default. This host's own config does not apply to other hosts' logs."""
    if config is None:
        return Policy()
    from hostcheck.collectors.sources.live import LiveSource

    return load_config(config, LiveSource()).policy


def _read(given: list[str], must_be_readable: bool = True) -> Log:
    """Read the logs at these paths.

    A file that was named must be readable. One that was only found in a folder is reported and left out.
    """
    log, done = Log(), 0
    paths = list(dict.fromkeys(path for each in given for path in _files_of(each, log)))
    sizes = {path: os.path.getsize(path) for path in paths if path != "-" and os.path.isfile(path)}
    with progress(sum(sizes.values()) if len(sizes) == len(paths) else None) as show:
        for path in paths:
            name = "stdin" if path == "-" else path
            try:
                with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as stream:
                    for _ in read_into(log, stream, name):
                        show(os.path.basename(name), done + (stream.tell() if path in sizes else 0))
            except (OSError, InputError) as error:
                why = f"cannot read {name}: {error.strerror}" if isinstance(error, OSError) else str(error)
                if must_be_readable and path in given:
                    raise InputError(why) from None
                log.unread[name] = why
            done += sizes.get(path, 0)
    return log


def _files_of(path: str, log: Log) -> list[str]:
    """Return a folder's files at any depth, except hidden files, devices and pipes."""
    if path == "-" or not os.path.isdir(path):
        return [path]

    def note(error: OSError) -> None:
        log.unread[error.filename] = f"cannot read {error.filename}: {error.strerror}"

    found = []
    for folder, folders, files in os.walk(path, onerror=note):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [os.path.join(folder, name) for name in files if not name.startswith(".")]
    if not (files := sorted(filter(os.path.isfile, found), key=natural)):
        raise InputError(log.unread.get(path, f"there is no file in {path}"))
    return files
