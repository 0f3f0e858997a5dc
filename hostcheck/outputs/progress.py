"""A progress bar on standard error, drawn only on a terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from hostcheck.outputs.terminal import printable


@contextlib.contextmanager
def progress(total: int | None) -> Iterator[Callable[[str, int], None]]:
    """Gives a function that takes what is being done, and how much of `total` is done."""
    if not sys.stderr.isatty():
        yield lambda label, done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total)
        yield lambda label, done: bar.update(task, description=printable(label), completed=done)
