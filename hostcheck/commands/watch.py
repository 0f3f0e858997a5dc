import contextlib
import itertools
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Annotated

import typer

from hostcheck.collectors.errors import InputError
from hostcheck.commands import options
from hostcheck.commands.target import Target
from hostcheck.daemon.watcher import Watcher
from hostcheck.outputs.commands.watch import RatesLayout, as_block, as_json, paint
from hostcheck.outputs.terminal import screen_for
from hostcheck.rules.views.traffic.rates import Interval


def watch(
    interval: Annotated[float, typer.Option(metavar="SECONDS", help="Wait this long between readings.")] = 1,
    count: Annotated[int | None, typer.Option(metavar="N", help="Stop after this many intervals.")] = None,
    form: options.FormatOption = options.TextOrJson.text,
    capture: Annotated[
        str | None, typer.Option("--from", metavar="DIR", help="Watch a capture folder that is being rewritten.")
    ] = None,
    config: options.ConfigOption = None,
    host_root: options.HostRootOption = None,
) -> None:
    """Show the live traffic of each rail and each job.

    Press q to quit.

    \b
    Example:
      hostcheck watch --interval 2
    """
    if not 0.05 <= interval <= 3600:
        raise InputError(f"--interval takes 0.05 to 3600 seconds, not {interval:g}")
    if count is not None and count < 1:
        raise InputError(f"--count takes 1 or more, not {count}")
    target = Target(capture, config, host_root)
    with contextlib.suppress(KeyboardInterrupt):
        watcher = Watcher(target.source, target.config.policy, target.state(), interval)
        if form is options.TextOrJson.text and sys.stdout.isatty() and os.environ.get("TERM", "dumb") != "dumb":
            _show(watcher, interval, count)
            return
        render = as_json if form is options.TextOrJson.json else as_block
        try:
            for each in _intervals(watcher, interval, count, time.sleep):
                print(render(watcher.report, each), end="", flush=True)
        except BrokenPipeError:  # as after `| head`, which is how an endless output is ended
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _intervals(
    watcher: Watcher, seconds: float, count: int | None, wait: Callable[[float], None]
) -> Iterator[Interval]:
    due = time.monotonic()
    for _ in itertools.islice(itertools.count(), count):
        # After a slow reading, the next interval is not cut so short that its rates would be noise.
        due = max(due + seconds, time.monotonic() + seconds / 2)
        wait(max(0, due - time.monotonic()))
        yield watcher.next_interval()


def _show(watcher: Watcher, seconds: float, count: int | None) -> None:
    from hostcheck.outputs.full_screen import FullScreen

    latest: Interval | None = None
    colours = screen_for()

    def draw(width: int, height: int) -> str:
        if not latest:
            return "Measuring. q quits."
        return "\n".join(paint(line, colours) for line in layout.lines(watcher.report, latest, width, height))

    screen = FullScreen(draw)
    layout = RatesLayout(screen.has_unicode)
    with screen.shown():
        for latest in _intervals(watcher, seconds, count, screen.wait):
            layout.remember(latest)
            screen.refresh()
    if latest:  # the count has run out, and the last interval would vanish unread
        print(as_block(watcher.report, latest), end="")
