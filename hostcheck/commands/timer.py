"""One run of the timer: check, write the files, and log what changed."""

import contextlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hostcheck.collectors.bugs import tell_of_bug
from hostcheck.collectors.errors import InputError
from hostcheck.collectors.fact import BAD_JSON
from hostcheck.collectors.host import collect
from hostcheck.commands.target import Target
from hostcheck.files import deliver, overwrite
from hostcheck.live_host import chosen_root, open_live
from hostcheck.maintenance import is_paused
from hostcheck.outputs.metrics import prometheus
from hostcheck.outputs.report import json as json_report
from hostcheck.outputs.report import node_verdict
from hostcheck.outputs.report.changes import changes, standing
from hostcheck.outputs.terminal import complain
from hostcheck.rules.engine import Outcome
from hostcheck.rules.finding import SEVERITIES, Finding, refs_named
from hostcheck.rules.finding_json import encode_finding
from hostcheck.state.memory import State
from hostcheck.state.store import own_store
from hostcheck.unit_files import REPORT, STANDING, TEXTFILE, VERDICT


def check_once(
    capture: str | Sequence[str] | None,
    config: str | None,
    folder: str,
    textfile_folder: str,
    host_root: str | None = None,
    lldp: float | None = None,
) -> None:
    with contextlib.suppress(OSError):
        os.makedirs(folder, exist_ok=True)
    if is_paused(chosen_root(host_root)):
        _withdraw(f"{folder}/{VERDICT}")  # It would not be true of the host after its repair.
        own_store(open_live(chosen_root(host_root)), complain).change_all(State.paused)
        deliver(prometheus.render_paused(), f"{textfile_folder}/{TEXTFILE}")
        return
    try:
        target = Target(capture, config, host_root)
        target.allow("unattended")
        report = target.check(target.with_switches(collect(target.source), lldp), track="timer")
    except Exception:
        _withdraw(f"{folder}/{VERDICT}")
        raise
    before, acknowledged = _recall(f"{folder}/{STANDING}")
    last_ack = str(target.state().acknowledged)
    # `ack` is the way out for a finding whose rule can no longer be checked.
    now = standing(before, report.outcome) if acknowledged == last_ack else report.outcome
    memory = {"acknowledged": last_ack, "findings": [encode_finding(finding) for finding in now.findings]}
    _write_each(
        f"{folder}/{VERDICT}",
        {
            "-": lambda: "".join(f"{line}\n" for line in changes(before, report.outcome)),
            f"{folder}/{VERDICT}": lambda: node_verdict.render(
                report.outcome, now.findings, report.host.clock, target.config.policy
            ),
            f"{folder}/{STANDING}": lambda: json.dumps(memory),
            f"{folder}/{REPORT}": lambda: json_report.render(report),
            f"{textfile_folder}/{TEXTFILE}": lambda: prometheus.render(report),
        },
    )


def _write_each(verdict_file: str, outputs: Mapping[str, Callable[[], str]]) -> None:
    """One output that cannot be made or written does not cost the others, and no older verdict is left standing."""
    failures = []
    for path, render in outputs.items():
        content = None
        try:
            deliver(content := render(), path)
            continue
        except InputError as error:
            failures.append(str(error))
        except Exception as error:
            failures.append(f"cannot make {tell_of_bug(path, error)}")
        if path == verdict_file and not (content and overwrite(path, content)):
            _withdraw(path)
    if failures:
        raise InputError("; ".join(failures))


def _withdraw(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


def _recall(path: str) -> tuple[Outcome | None, str | None]:
    """The findings that stood after the last run, and the last `ack` before it."""
    try:
        with open(path, "rb") as stream:
            memory = json.load(stream)
        return Outcome(tuple(map(_finding, memory["findings"])), ()), memory["acknowledged"]
    except FileNotFoundError:
        pass
    except (OSError, *BAD_JSON):
        complain(f"{path} cannot be read, so every finding is logged as new")
    return None, None


def _finding(fields: Mapping[str, Any]) -> Finding:
    texts: dict[str, Any] = {name: str(fields[name]) for name in ("label", "what", "advice", "scope", "rule")}
    severity = SEVERITIES[SEVERITIES.index(fields["severity"])]
    return Finding(severity, refs=refs_named(map(str, fields["subjects"])), evidence=(), **texts)
