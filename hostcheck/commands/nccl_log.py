"""`hostcheck nccl --log`: what a job did, from its logs."""

from hostcheck.collectors.job_log.log import Log
from hostcheck.commands.ending import exit_status
from hostcheck.commands.log_files import policy_for_other_hosts, read_files, read_job_log
from hostcheck.commands.options import FromOption, TextOrJson
from hostcheck.commands.target import Target
from hostcheck.files import deliver
from hostcheck.log_checking import alarms_of_host, joined, judge_log
from hostcheck.outputs.commands.nccl_log import render_json, render_text
from hostcheck.outputs.terminal import screen_for
from hostcheck.rules.inputs import Views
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
        else [Views(policy, read_files(files, must_be_readable=False), reference) for files in jobs]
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
