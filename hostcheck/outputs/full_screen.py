"""Takes over the terminal for a view that is redrawn, and gives it back however the program ends."""

import contextlib
import os
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.live import Live
from rich.text import Text

Draw = Callable[[int, int], str]  # from the width and the height


class FullScreen:
    """`q`, Ctrl-C and the signals that end a program all raise KeyboardInterrupt."""

    def __init__(self, draw: Draw) -> None:
        self._draw = draw
        self._console = Console()
        self._live = Live(console=self._console, screen=True, auto_refresh=False, redirect_stdout=False)
        self._keys = [sys.stdin.fileno()] if sys.stdin and sys.stdin.isatty() else []
        self._modes = {keys: termios.tcgetattr(keys) for keys in self._keys}
        self._signals = -1

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            self._signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
            stack.callback(os.close, self._signals)
            stack.callback(os.close, wake)
            stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(wake))
            for number in (signal.SIGWINCH, signal.SIGTSTP):  # `wait` learns of these by the pipe
                stack.callback(signal.signal, number, signal.signal(number, lambda *_: None))
            for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
                stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
            stack.callback(self._leave)
            self._enter()
            yield

    def refresh(self) -> None:
        # Not the console's own size, which $COLUMNS would fix for good.
        width, height = os.get_terminal_size(sys.stdout.fileno())
        self._console.size = size = width or 80, height or 24
        text = Text.from_ansi(self._draw(*size), no_wrap=True, overflow="ellipsis" if self.has_unicode else "crop")
        self._live.update(text, refresh=True)

    @property
    def has_unicode(self) -> bool:
        return self._console.encoding.startswith("utf")

    def wait(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while ready := select.select([self._signals, *self._keys], [], [], max(0, until - time.monotonic()))[0]:
            heard = os.read(ready[0], 256)
            if ready[0] != self._signals and (not heard or b"q" in heard.lower()):
                raise KeyboardInterrupt
            if ready[0] == self._signals and signal.SIGTSTP in heard:
                self._leave()
                os.kill(os.getpid(), signal.SIGSTOP)
                self._enter()
            self.refresh()
            if time.monotonic() >= until:
                return

    def _enter(self) -> None:
        for keys in self._keys:
            tty.setcbreak(keys, termios.TCSANOW)
        self._live.start()
        self.refresh()

    def _leave(self) -> None:
        with contextlib.suppress(OSError, termios.error):  # the terminal may be gone
            self._live.stop()
            for keys, modes in self._modes.items():
                termios.tcsetattr(keys, termios.TCSAFLUSH, modes)
