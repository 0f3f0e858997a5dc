"""Asks Slurm for a job's hosts, state and output files."""

import contextlib
import os
import re
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from hostcheck.collectors.errors import InputError
from hostcheck.fleet.hostlist import expand
from hostcheck.remote.tools import output_of

_LIVE_STATES = ("RUNNING", "SUSPENDED", "STOPPED", "PENDING", "CONFIGURING", "RESIZING", "SIGNALING")


class Allocation(NamedTuple):
    """The hosts that Slurm has given to a job."""

    job: str
    hosts: list[str]


def current_allocation() -> Allocation | None:
    """Return the allocation that this process runs in, as under `sbatch` or `salloc`, or None outside of one."""
    job, listed = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_JOB_NODELIST")
    return Allocation(job, expand(listed)) if job and listed else None


class SlurmJob(NamedTuple):
    """A job as Slurm knows it."""

    number: str  # A task of an array has a number of its own.
    state: str  # such as RUNNING or FAILED
    hosts: list[str]
    start: float | None  # Unix time
    end: float | None
    output_files: list[str]

    @property
    def has_ended(self) -> bool:
        return self.state not in _LIVE_STATES


def find_job(job: str) -> SlurmJob:
    """Ask the controller, and then the accounting database. Raises InputError if neither knows the job."""
    try:
        return _from_controller(job)
    except InputError as error:
        with contextlib.suppress(InputError):
            return _from_accounting(job)
        raise error


def running_jobs() -> list[str]:
    """Return the ids of this user's running jobs. Raises InputError if Slurm does not answer."""
    return output_of("squeue", "--me", "--noheader", "--states=RUNNING", "--format=%i").split()


def _from_controller(job: str) -> SlurmJob:
    records = output_of("scontrol", "show", "job", job).strip().split("\n\n")
    # A job's name and comment are its owner's text, so each field is looked for only where Slurm puts it.
    patterns = {"JobId": r"\AJobId=(\d+)", "JobState": r"^ +JobState=(\w+)", "NodeList": r"^ +NodeList=(\S*)"}
    patterns |= {"StartTime": r"^ +StartTime=(\S+)", "EndTime": r"^ +StartTime=\S+ EndTime=(\S+)"}
    patterns |= {name: rf"^ +{name}=(.*)" for name in ("StdOut", "StdErr")}
    if len(records) > 1 and "ArrayJobId=" in records[0]:
        records = [record for record in records if record.startswith(f"JobId={job} ")]
    fields = {
        name: found[1] for name, each in patterns.items() if (found := re.search(each, "".join(records[:1]), re.M))
    }
    if "JobId" not in fields or "JobState" not in fields:
        raise InputError(f"scontrol shows no single job {job}")
    return _job(fields, fields["JobId"], fields["JobState"], fields.get("StartTime", ""), fields.get("EndTime", ""))


def _from_accounting(job: str) -> SlurmJob:
    names = ["JobIDRaw", "State", "NodeList", "Start", "End", "User", "WorkDir", "JobName"]
    asked = ("sacct", f"--jobs={job}", "--allocations", "--noheader", "--parsable2")
    try:
        names += ["StdOut", "StdErr"]
        text = output_of(*asked, f"--format={','.join(names)}")
    except InputError:  # Slurm stores the output files' names since 24.05.
        names = names[:-2]
        text = output_of(*asked, f"--format={','.join(names)}")
    rows = [row.split("|") for row in text.splitlines()]
    if not rows or len(rows[-1]) != len(names):
        raise InputError(f"sacct does not know job {job}")
    fields = dict(zip(names, rows[-1], strict=True))
    array, _, task = job.partition("_")
    values = {"j": fields["JobIDRaw"], "A": array, "a": task, "x": fields["JobName"], "u": fields["User"], "%": "%"}
    fields["StdOut"] = fields.get("StdOut") or f"slurm-{job}.out"
    for name in fields.keys() & {"StdOut", "StdErr"}:
        path = re.sub(
            r"%(\d?)(.)", lambda found: values.get(found[2], found[0]).zfill(int(found[1] or 0)), fields[name]
        )
        fields[name] = path and os.path.join(fields["WorkDir"], path)
    return _job(fields, fields["JobIDRaw"], fields["State"].partition(" ")[0], fields["Start"], fields["End"])


def _job(fields: Mapping[str, str], number: str, state: str, start: str, end: str) -> SlurmJob:
    listed = fields.get("NodeList", "")
    hosts = [] if listed in ("(null)", "None assigned") else expand(listed)
    files = dict.fromkeys(fields.get(name, "") for name in ("StdOut", "StdErr"))
    return SlurmJob(number, state, hosts, _time(start), _time(end), [path for path in files if path.startswith("/")])


def _time(text: str) -> float | None:
    """Slurm prints local time, unless SLURM_TIME_FORMAT asks for another form."""
    try:
        return float(text) if text.isdecimal() else datetime.fromisoformat(text).timestamp()
    except ValueError:
        return None
