"""`hostcheck job --from`: reads what was saved of a job's hosts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.fact import BAD_JSON
from hostcheck.collectors.host import collect
from hostcheck.commands.target import Target
from hostcheck.fleet.documents import find_inputs, read_reports
from hostcheck.job.answers import Answer, read_answer
from hostcheck.job.judging import Gathered
from hostcheck.outputs.progress import progress
from hostcheck.outputs.report.json import report_fields


def gather_saved(paths: Sequence[str], job: str | None, config: str | None) -> Gathered:
    """Read earlier JSON of `hostcheck job`, hosts' reports and captures. Of one host's answers, the newest counts."""
    gathered = Gathered([job] if job else [], {})
    answers: dict[str, Answer] = {}
    silent: dict[str, str] = {}
    inputs = find_inputs(paths)
    with progress(len(inputs)) as show:
        for done, path in enumerate(inputs):
            show(f"reading {len(inputs)} files", done)
            try:
                for document in _documents(path, config):
                    is_job = isinstance(document, dict) and "samples" in document
                    if is_job:
                        gathered = _as_saved(gathered, document, silent)
                    for each in document["samples"] if is_job else [document]:
                        answer = read_answer(each, path)
                        known = answers.setdefault(answer.report.name, answer)
                        answers[answer.report.name] = max(known, answer, key=lambda one: one.report.time or 0)
            except InputError as error:
                silent[path] = str(error)
    if not answers:
        why = next((f"{name}: {reason}" for name, reason in silent.items()), "The files hold neither")
        raise InputError(f"--from found no report of a host or a job. {why}")
    return gathered._replace(answers=answers, silent={name: why for name, why in silent.items() if name not in answers})


def _documents(path: str, config: str | None) -> Iterable[Any]:
    if (documents := read_reports(path)) is not None:
        return documents
    target = Target(path, config)
    return [report_fields(target.check(collect(target.source)))]


def _as_saved(gathered: Gathered, document: Mapping[str, Any], silent: dict[str, str]) -> Gathered:
    """Take from a saved job what its scheduler had said, and add the hosts that had not answered to `silent`."""
    try:
        job = document["job"]
        silent |= {str(host["name"]): str(host["why"]) for host in document["hosts"] if not host["answered"]}
        if not isinstance(document["samples"], list):
            raise TypeError("samples is not a list")
        return gathered._replace(
            names=gathered.names or [str(name) for name in job["ids"] if not name.startswith("pid:")],
            unstarted={str(pod): str(why) for pod, why in job["unstarted"].items()},
            has_all_hosts=bool(job["has_all_hosts"]),
            ending=job["ending"] and str(job["ending"]),
        )
    except BAD_JSON as error:
        raise InputError(f"the job's report is damaged ({error!r})") from None
