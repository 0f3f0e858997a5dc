"""The command line. Only the command that is asked for is imported."""

import contextlib
import gc
import importlib
import itertools
import os
import sys
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from hostcheck import __version__
from hostcheck.collectors.errors import InputError
from hostcheck.commands.ending import BAD_INPUT, Finished
from hostcheck.outputs.terminal import complain

# Each command is a module in commands/ that has a function or a typer.Typer of the same name.
COMMANDS_BY_TASK = {
    "Check a host": ("run", "fix", "topo", "qos", "affinity", "snapshot", "rules", "explain"),
    "Debug a job": ("job", "nccl", "watch", "bisect"),
    "Test a fabric": ("probe", "compare"),
    "Run unattended": ("serve", "systemd", "kubernetes", "history", "ack"),
}
COMMANDS = tuple(itertools.chain(*COMMANDS_BY_TASK.values()))
_INTERRUPTED = 130


class _GroupedByTask(TyperGroup):
    """Lists the commands by task, each with its whole summary. Typer's own list cuts summaries to one line."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, COMMANDS))
        for task, names in COMMANDS_BY_TASK.items():
            rows = []
            for name in names:
                summary = (self.commands[name].help or "").partition("\n\n")[0]
                rows.append((name.ljust(width), summary))
            with formatter.section(task):
                formatter.write_dl(rows)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"hostcheck {__version__}")
        raise Finished(0)


def _top(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Find the host faults that silently slow multi-node GPU training. Start with `hostcheck run`.

    Exit status: 0 no alarm, 1 warning, 2 critical, 3 bad usage or input.
    """


def build_app(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(
        cls=_GroupedByTask,
        epilog="`hostcheck COMMAND --help` shows a command's options and an example.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_top)
    asked = [name for name in arguments[:1] if name in COMMANDS]
    for name in () if arguments == ["--version"] else asked or COMMANDS:
        command = getattr(importlib.import_module(f"hostcheck.commands.{name}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def execute(arguments: list[str]) -> int:
    """Run a command line and return its exit status."""
    try:
        build_app(arguments)(arguments, prog_name="hostcheck")
    except Finished as finished:
        return finished.status
    except SystemExit as ended:
        # Typer ends bad usage with 2 and a closed pipe with 1, which here would mean findings.
        return ended.code if ended.code in (0, _INTERRUPTED) and isinstance(ended.code, int) else BAD_INPUT
    except InputError as error:
        complain(str(error))
    except Exception as error:
        if os.environ.get("HOSTCHECK_DEBUG"):
            raise
        complain(f"internal error (a bug in hostcheck): {error!r}. Set HOSTCHECK_DEBUG=1 to see the traceback")
    return BAD_INPUT


def main() -> NoReturn:
    if sys.argv[1:2] in (["serve"], ["watch"]):
        gc.set_threshold(20_000)  # These run for long, so their garbage must not pile up.
    status = execute(sys.argv[1:])
    gc.freeze()  # Python then skips the last collection, which only costs time.
    if sys.argv[1:2] == ["run"]:
        _exit_at_once(status)
    sys.exit(status)


def _exit_at_once(status: int) -> NoReturn:
    """Exit without freeing each object, which would add 3% to a run. Its files are all closed by now."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)
