"""The report about a job as JSON. `hostcheck job --from` reads it back."""

import json
from typing import Any

from hostcheck.job.judging import JobReport
from hostcheck.outputs.fleet.causes import cause_fields
from hostcheck.outputs.job.answer import library_rows, reasons, state_line
from hostcheck.outputs.report.json import dump, outcome_fields
from hostcheck.rules.views.fleet.hosts import host_list
from hostcheck.rules.views.sampled.job import SeenRank


def render(report: JobReport) -> str:
    gathered, job, outcome = report.gathered, report.job, report.outcome
    hosts: list[dict[str, Any]] = [{"name": host, "answered": True} for host in job.samples]
    hosts += [{"name": host, "answered": False, "why": why} for host, why in job.silent.items()]
    fields = outcome_fields(host_list(job.samples), outcome) | {
        "time": round(report.time),
        "coverage": outcome.coverage,
        "not_seen": [spot._asdict() for spot in outcome.blind_spots],
        "job": {
            "id": job.id or None,
            "ids": list(gathered.names),
            "state": report.state,
            "summary": " ".join([state_line(report), *reasons(report)]),
            "ending": gathered.ending,
            "has_all_hosts": job.has_all_hosts,
            "unstarted": job.unstarted,
        },
        "causes": [cause_fields(cause) for cause in report.causes],
        "hosts": hosts,
        "libraries": [row._asdict() for row in library_rows(report)],
    }
    # A large job has thousands of ranks and samples, so each takes one line.
    ranks = ",\n    ".join(json.dumps(_rank_fields(rank)) for rank in report.ranks)
    samples = ",\n    ".join(gathered.answers[host].text for host in job.samples)
    lists = f'  "ranks": [\n    {ranks}\n  ],\n  "samples": [\n    {samples}\n  ]\n'
    return dump(fields).removesuffix("\n}\n") + f",\n{lists}}}\n"


def _rank_fields(rank: SeenRank) -> dict[str, Any]:
    sample = rank.sample
    return {
        "rank": sample.number,
        "host": rank.host,
        "pid": sample.pid,
        "gpu": sample.gpu,
        "state": sample.state or None,
        "place": rank.place or None,
    }
