"""Reads the log files and folders that `nccl --log` and `job` are given."""

import contextlib
import os
import sys

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.job_log.log import Log
from hostcheck.collectors.job_log.reader import read_into
from hostcheck.collectors.names import natural
from hostcheck.config import load_config
from hostcheck.outputs.progress import progress
from hostcheck.outputs.terminal import complain
from hostcheck.rules.policy import Policy


def read_job_log(paths: list[str]) -> Log:
    """Read a job's output and dumps. Raises InputError if they hold nothing to judge."""
    log = read_files(paths)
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


def read_files(given: list[str], must_be_readable: bool = True) -> Log:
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
