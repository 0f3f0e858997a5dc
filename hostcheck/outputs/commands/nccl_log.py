"""The report on a job's logs: each host's network, the hosts that differ, and the findings."""

from collections.abc import Sequence

from hostcheck.collectors.dumps.records import Dumps
from hostcheck.collectors.job_log.log import BenchmarkRun, Log
from hostcheck.collectors.names import counted, fold
from hostcheck.outputs.report.json import dump, outcome_fields
from hostcheck.outputs.report.text import headline, join_blocks, outcome_blocks
from hostcheck.outputs.terminal import Screen
from hostcheck.rules.engine import Outcome
from hostcheck.rules.views.logs.logged import LoggedHost, LoggedJob, together

_WORDS: dict[object, str] = {
    "rdma": "RDMA",
    "socket": "TCP",
    "mixed": "both RDMA and TCP",
    None: "transport not shown",
    True: "GPUDirect",
    False: "GPUDirect partly or fully off",
}


def render_text(job: LoggedJob, outcome: Outcome, log: Log, screen: Screen, jobs: Sequence[list[str]] = ()) -> str:
    named = sum(host.is_named for host in job.hosts)
    title = counted(named, "host") if named > 1 else together(job.hosts).label or "the job"
    alike: dict[str, list[LoggedHost]] = {}
    for host in job.hosts:
        alike.setdefault(_described(host), []).append(host)
    lines = [headline(title, outcome, screen)]
    lines += [screen.wrap(f"{together(hosts)}: {text}", "  ") for text, hosts in alike.items()]
    lines += [screen.wrap(text, "  ") for text in _described_runs(log.runs)]
    if parts := _described_dumps(log.dumps):
        lines.append(screen.wrap(f"Dumps: {', '.join(parts)}", "  "))
    if len(jobs) > 1:
        lines.append(screen.wrap(f"The files come from {len(jobs)} jobs, and each job was checked separately.", "  "))
    differences = [
        screen.wrap(f"{together(hosts)}: {_contrast(field, usual, value)}", "Differs: ")
        for field, usual, value, hosts in job.differences()
    ]
    return join_blocks(["\n".join(lines), "\n".join(differences), *outcome_blocks(outcome, screen)])


def _described(host: LoggedHost) -> str:
    text = "unknown transport" if host.networks and not host.transport else _WORDS[host.transport]
    if host.networks:
        text += f" ({', '.join(host.networks)})"
    if host.devices:
        text += f" on {fold(host.devices)}"
    if host.spans_hosts is False:
        text += ", unused: no traffic crosses the network"
    elif host.gpudirect is not None and host.transport != "socket":
        text += f", {_WORDS[host.gpudirect]}"
    return text + (f", {host.version}" if host.version else "")


def _described_runs(runs: list[BenchmarkRun]) -> list[str]:
    """Describe the runs of nccl-tests, with one line for each collective and shape."""
    peaks: dict[str, list[float]] = {}
    for run in runs:
        if run.peak:
            shape = (
                f" on {counted(sum(run.gpus.values()), 'GPU')} of {counted(len(run.gpus), 'host')}" if run.gpus else ""
            )
            peaks.setdefault(f"{run.collective or 'nccl-tests'}{shape}", []).append(run.peak.bus_bandwidth)
    return [
        f"{test}: peak bus bandwidth {max(found):g} GB/s"
        if len(found) == 1
        else f"{test}: peak bus bandwidth {min(found):g} to {max(found):g} GB/s in {len(found)} runs"
        for test, found in peaks.items()
    ]


def _described_dumps(dumps: Dumps) -> list[str]:
    counts = {"flight recorder": dumps.recordings, "Python stack": dumps.stacks, "RAS report": dumps.ras_reports}
    return [counted(len(found), name) for name, found in counts.items() if found]


def _run_fields(run: BenchmarkRun) -> dict[str, object]:
    return {
        "file": run.line.file,
        "line": run.line.number,
        "collective": run.collective,
        "hosts": list(run.gpus),
        "ranks": sum(run.gpus.values()) or None,
        "peak_busbw": run.peak and run.peak.bus_bandwidth,
        "peak_bytes": run.peak and run.peak.size,
        "result": "wrong" if run.wrong else "failed" if run.failure else "ok" if run.is_finished else "unfinished",
    }


def _contrast(field: str, usual: object, value: object) -> str:
    if isinstance(usual, tuple) and isinstance(value, tuple):
        if field == "networks":
            return f"the network {', '.join(value)}, where the others have {', '.join(usual)}"
        changes = {"lacks": set(usual) - set(value), "also uses": set(value) - set(usual)}
        return " and ".join(f"{word} {fold(names)}" for word, names in changes.items() if names)
    return f"{_WORDS.get(value, value)}, where the others have {_WORDS.get(usual, usual)}"


def render_json(job: LoggedJob, outcome: Outcome, log: Log, jobs: Sequence[list[str]] = ()) -> str:
    listed = [host.devices for host in job.hosts if host.devices is not None]
    differences = []
    for field, usual, value, hosts in job.differences():
        differences.append({"field": field, "usual": usual, "value": value, "hosts": [host.name for host in hosts]})
    return dump(
        outcome_fields(together(job.hosts).label, outcome)
        | {
            "coverage": outcome.coverage,
            "not_seen": [spot._asdict() for spot in outcome.blind_spots],
            "gpus": [],
            "nics": [],
            "nccl": {
                "transport": job.transport or "unknown",
                "devices": list(dict.fromkeys(name for names in listed for name in names)) if listed else None,
                "gpudirect": job.gpudirect,
            },
            "files": [file for file in log.files if file not in log.unread],
            "files_by_job": jobs,
            "unread": [{"file": file, "reason": why} for file, why in log.unread.items()],
            "dumps": {
                "flight_recorders": len(log.dumps.recordings),
                "stacks": len(log.dumps.stacks),
                "ras_reports": len(log.dumps.ras_reports),
            },
            "tests": list(map(_run_fields, log.runs)),
            "hosts": [
                {
                    "name": host.name if host.is_named else None,
                    "transport": host.transport or "unknown",
                    "networks": host.networks,
                    "devices": host.devices,
                    "gpudirect": host.gpudirect,
                    "spans_hosts": host.spans_hosts,
                    "library": host.version,
                }
                for host in job.hosts
            ],
            "differences": differences,
        }
    )
