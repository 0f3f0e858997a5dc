"""`hostcheck nccl --log`: what a job did, from its logs."""

import contextlib
import datetime
import os
import sys

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.job_log.log import Log
from hostcheck.commands.options import TextOrJson
from hostcheck.config import load_config
from hostcheck.files import deliver
from hostcheck.outputs.commands.nccl_log import render_json, render_text
from hostcheck.outputs.progress import progress
from hostcheck.outputs.terminal import screen_for
from hostcheck.rules.catalogue import rules_of
from hostcheck.rules.engine import evaluate
from hostcheck.rules.inputs import Views
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.nccl.logged import LoggedJob, together


def report_on_logs(paths: list[str], form: TextOrJson, output: str | None, config: str | None) -> int:
    policy, log = _policy(config), _read(list(dict.fromkeys(paths)))
    if log.is_empty:
        raise InputError(
            f"no line of NCCL's or RCCL's in {log.files[0] if len(log.files) == 1 else 'these files'}. "
            "Run the job with NCCL_DEBUG=INFO, and give its standard output, or the files that NCCL_DEBUG_FILE names"
        )
    views = Views(policy, log)
    job, today = views[LoggedJob], datetime.datetime.now(datetime.timezone.utc).date()
    outcome = evaluate(rules_of("nccl --log"), "nccl --log", views, hostname=together(job.hosts).label, today=today)
    is_json = form is TextOrJson.json
    deliver(render_json(job, outcome, log.files) if is_json else render_text(job, outcome, screen_for(output)), output)
    return outcome.status


def _policy(config: str | None) -> Policy:
    """The logs are of other hosts, so this one's config does not apply."""
    if config is None:
        return Policy()
    from hostcheck.collectors.sources.live import LiveSource

    return load_config(config, LiveSource()).policy


def _read(paths: list[str]) -> Log:
    log, done = Log(), 0
    sizes = {path: os.path.getsize(path) for path in paths if path != "-" and os.path.isfile(path)}
    with progress(sum(sizes.values()) if len(sizes) == len(paths) else None) as show:
        for path in paths:
            name = "stdin" if path == "-" else path
            try:
                with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as stream:
                    for _ in log.read(stream, name):
                        show(os.path.basename(name), done + (stream.tell() if path in sizes else 0))
            except OSError as error:
                raise InputError(f"cannot read {name}: {error.strerror}") from None
            done += sizes.get(path, 0)
    return log
