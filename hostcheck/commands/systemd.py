import contextlib
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from hostcheck import unit_files
from hostcheck.collectors.errors import InputError
from hostcheck.commands import options
from hostcheck.files import deliver
from hostcheck.outputs.terminal import complain
from hostcheck.state.store import default_folder
from hostcheck.unit_files import (
    DROP_IN,
    PACKAGED_FOLDER,
    SERVE,
    SERVICE,
    STATE_FOLDER,
    TEXTFILE,
    TIMER,
    UNIT_FOLDER,
    UNITS,
)

systemd = typer.Typer(
    help="Install the systemd timer, or the service for `serve`.\n\n\b\nExample:\n  hostcheck systemd install",
    no_args_is_help=True,
)

RootOption = Annotated[
    str | None, typer.Option(metavar="DIR", help="Change only the files under DIR, and not the running systemd.")
]
TextfileOption = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="Write the metrics to this folder, for node_exporter's textfile collector."),
]


@systemd.command()
def install(
    timer: Annotated[bool, typer.Option(help="Check every few minutes, and write the result to files.")] = True,
    serve: Annotated[bool, typer.Option(help="Run `hostcheck serve` as a service.")] = False,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="With --serve, listen on this address.")
    ] = None,
    lldp: options.LldpOption = None,
    textfile_dir: TextfileOption = None,
    root: RootOption = None,
) -> None:
    """Install the units, and start the chosen ones.

    The units that are not chosen are stopped.

    \b
    Example:
      hostcheck systemd install --serve
    """
    chosen = [name for name, is_chosen in ((TIMER, timer), (SERVE, serve)) if is_chosen]
    if not chosen or (listen and not serve):
        raise InputError("--no-timer and --listen each need --serve")
    options.check_lldp(lldp)
    if lldp and not timer:
        raise InputError("--lldp applies only to the timer, because `serve` always listens for LLDP")
    if listen:
        from hostcheck.daemon.server import parse_address

        parse_address(listen)
    top, program = _top(root), unit_files.own_program()
    usual = (folder for folder in unit_files.TEXTFILE_FOLDERS if os.path.isdir(top + folder))
    textfile_folder = os.path.abspath(textfile_dir) if textfile_dir else next(usual, STATE_FOLDER)
    if is_packaged := _is_packaged(top):
        files = unit_files.render_drop_ins(textfile_folder, listen, lldp)
    else:
        files = unit_files.render_units(program, textfile_folder, listen, lldp)
        _try_program(program)
    earlier_folder = _installed_textfile_folder(top)
    for folder in (UNIT_FOLDER, textfile_folder):
        _make_folder(top + folder)
    if is_packaged and (shadows := _own_units(top)):
        _systemctl(top, "disable", "--no-reload", *shadows)
        for name in shadows:
            _remove(f"{top}{UNIT_FOLDER}/{name}")
    _remove_drop_ins(top)
    for name, text in files.items():
        _make_folder(os.path.dirname(f"{top}{UNIT_FOLDER}/{name}"))
        deliver(text, f"{top}{UNIT_FOLDER}/{name}")
    others = [name for name in (TIMER, SERVE) if name not in chosen]
    if others:
        _systemctl(top, "disable", "--no-reload", *others)
    _systemctl(top, "enable", *chosen)
    if not top:
        _systemctl(top, "stop", *others, SERVICE)
        _systemctl(top, "restart", *chosen)
    if earlier_folder and (earlier_folder != textfile_folder or not timer):
        _remove(f"{top}{earlier_folder}/{TEXTFILE}")
    folder = top + (PACKAGED_FOLDER if is_packaged else UNIT_FOLDER)
    lines = [f"{'Enabled' if top else 'Started'} {' and '.join(chosen)}, in {folder}."]
    if timer and not top:
        lines.append(f"Within a minute, see {STATE_FOLDER}/report.json and {textfile_folder}/{TEXTFILE}.")
    deliver("\n".join(lines) + "\n")


@systemd.command()
def uninstall(root: RootOption = None) -> None:
    """Stop and remove the units.

    The last report and metrics are removed too, because they would go stale. The config and the state stay. Units that
    came with a package are only stopped and disabled.

    \b
    Example:
      hostcheck systemd uninstall
    """
    top = _top(root)
    present = UNITS if _is_packaged(top) else _own_units(top)
    if not present:
        deliver("No unit of hostcheck is installed.\n")
        return
    textfile_folder = _installed_textfile_folder(top) or STATE_FOLDER
    if not top:
        _systemctl(top, "stop", *present)
    _systemctl(top, "disable", "--no-reload", *present)
    results = [f"{STATE_FOLDER}/{name}" for name in (unit_files.REPORT, unit_files.VERDICT)]
    for path in (*(f"{UNIT_FOLDER}/{name}" for name in _own_units(top)), *results, f"{textfile_folder}/{TEXTFILE}"):
        _remove(top + path)
    _remove_drop_ins(top)
    if not top:
        _systemctl(top, "daemon-reload")
    deliver(f"{'Disabled' if _is_packaged(top) else 'Removed'} {', '.join(present)}.\n")


@systemd.command()
def check(
    textfile_dir: TextfileOption = None,
    capture: options.FromOption = None,
    config: options.ConfigOption = None,
    host_root: options.HostRootOption = None,
    lldp: options.LldpOption = None,
) -> None:
    """Run one check, as the timer does.

    This writes the report and the metrics, and prints the findings that appeared or cleared. Findings do not change the
    exit status, which is 0.

    \b
    Example:
      hostcheck systemd check --textfile-dir /var/lib/node_exporter
    """
    from hostcheck.commands.timer import check_once

    if capture is not None and not os.environ.get("HOSTCHECK_STATE_DIR"):
        raise InputError(
            "with --from, set HOSTCHECK_STATE_DIR. Otherwise the schedulers would treat the capture's result as "
            "this host's"
        )
    options.check_lldp(lldp, capture)
    check_once(capture, config, default_folder(), textfile_dir or default_folder(), host_root, lldp)


def _top(root: str | None) -> str:
    """Return the prefix for the units' paths: the image's folder, or "" for the running system."""
    if root is not None:
        return os.path.abspath(root)
    if not os.path.isdir("/run/systemd/system"):
        raise InputError("systemd is not running here. To prepare an image, give its folder with --root")
    if os.geteuid() != 0:
        raise InputError("only root can change systemd's units")
    return ""


def _try_program(program: Sequence[str]) -> None:
    """Check that a unit could run the program, without our working folder and environment."""
    if subprocess.run([*program, "--version"], cwd="/", env={}, capture_output=True).returncode:
        raise InputError(f"a unit could not run `{' '.join(program)}`: install hostcheck in a venv, or use the bundle")
    if any(os.stat(path).st_uid != 0 for path in (program[0], __file__)):
        complain("root will run this installation, but another user owns it and can change it")


def _is_packaged(top: str) -> bool:
    return all(os.path.isfile(f"{top}{PACKAGED_FOLDER}/{name}") for name in UNITS)


def _own_units(top: str) -> list[str]:
    """Return the units that `install` wrote. A masked unit is a link to /dev/null, and is left out."""
    return [name for name in UNITS if os.path.isfile(f"{top}{UNIT_FOLDER}/{name}")]


def _remove_drop_ins(top: str) -> None:
    for name in UNITS:
        _remove(f"{top}{UNIT_FOLDER}/{name}.d/{DROP_IN}")
        with contextlib.suppress(OSError):
            os.rmdir(f"{top}{UNIT_FOLDER}/{name}.d")


def _installed_textfile_folder(top: str) -> str | None:
    for name in (f"{SERVICE}.d/{DROP_IN}", SERVICE):
        with contextlib.suppress(OSError):
            return unit_files.textfile_folder_of(Path(f"{top}{UNIT_FOLDER}/{name}").read_text("utf-8", "replace"))
    return STATE_FOLDER if _is_packaged(top) else None


def _systemctl(top: str, *arguments: str) -> None:
    argv = ["systemctl", *([f"--root={top}"] if top else []), *arguments]
    try:
        ran = subprocess.run(argv, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise InputError(f"cannot run systemctl: {error.strerror}") from None
    if ran.returncode:
        raise InputError(f"`{' '.join(argv)}` failed: {' '.join(ran.stderr.split())}")


def _make_folder(path: str) -> None:
    try:
        os.makedirs(path, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make {path}: {error.strerror}") from None


def _remove(path: str) -> None:
    try:
        Path(path).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot remove {path}: {error.strerror}") from None
