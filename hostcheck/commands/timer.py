"""One run of the timer: check, write the files, and log what changed."""

import contextlib
import os
from collections.abc import Callable, Sequence

from hostcheck.collectors.bugs import tell_of_bug
from hostcheck.collectors.errors import InputError
from hostcheck.collectors.host import collect
from hostcheck.commands.target import Target
from hostcheck.files import deliver, deliver_verdict, write_despite_full_disk
from hostcheck.live_host import chosen_root, open_live
from hostcheck.maintenance import is_paused
from hostcheck.outputs.metrics import prometheus
from hostcheck.outputs.report import json as json_report
from hostcheck.outputs.report import node_verdict
from hostcheck.outputs.report.changes import journal_lines
from hostcheck.outputs.terminal import complain
from hostcheck.state.memory import TIMER, State
from hostcheck.state.store import own_store
from hostcheck.unit_files import REPORT, TEXTFILE, VERDICT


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
        deliver_verdict(prometheus.render_paused(), f"{textfile_folder}/{TEXTFILE}")
        return
    try:
        target = Target(capture, config, host_root)
        target.keep_state_of_capture(folder)
        target.allow("unattended")
        report = target.check(target.with_switches(collect(target.source), lldp), track=TIMER)
    except Exception:
        _withdraw(f"{folder}/{VERDICT}")
        raise
    failures = []
    try:
        deliver("".join(f"{line}\n" for line in journal_lines(report.changes)))
    except InputError as error:
        failures.append(str(error))
    results = {
        f"{folder}/{VERDICT}": lambda: node_verdict.render(report.verdict, report.host.clock),
        f"{folder}/{REPORT}": lambda: json_report.render(report),
        f"{textfile_folder}/{TEXTFILE}": lambda: prometheus.render(report),
    }
    for path, render in results.items():
        _write(path, render, failures.append)
    if failures:
        raise InputError("; ".join(failures))


def _write(path: str, render: Callable[[], str], fail: Callable[[str], None]) -> None:
    """Write one result. If that fails, remove the older one, which may say that the host is good."""
    try:
        if write_despite_full_disk(path, [render().encode(errors="backslashreplace")], fail):
            return
    except Exception as error:
        fail(f"cannot make {tell_of_bug(path, error)}")
    _withdraw(path)


def _withdraw(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)
