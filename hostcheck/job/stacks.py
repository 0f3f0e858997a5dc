"""Looks at a rank's Python stack again and again with py-spy, which never stops the process."""

import os
import random
import shutil
import sysconfig
import time
from collections import Counter

from hostcheck.collectors.dumps.records import Frame
from hostcheck.collectors.dumps.stacks import parse_stacks
from hostcheck.collectors.sources.driver_roots import ToolCommand
from hostcheck.collectors.sources.programs import ProgramRunner
from hostcheck.rules.views.dumps.stacks import outline
from hostcheck.rules.views.sampled.samples import Sighting

_LOOKS_PER_SECOND, _MOST_LOOKS = 2, 200
_SECONDS_PER_LOOK = 5
_MOST_FAILURES = 3  # before any look has worked
_MOST_SIGHTINGS = 24
_NOT_ALLOWED = "only root may read them here (kernel.yama.ptrace_scope, or another user's job)"


def find_py_spy(name: str) -> ToolCommand:
    """Find py-spy on PATH, or else where it was installed with hostcheck."""
    if path := shutil.which(name) or shutil.which(name, path=sysconfig.get_path("scripts")):
        return ToolCommand((path,))
    raise FileNotFoundError(name)


class StackWatcher:
    """Counts the places at which one process is found."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._runner = ProgramRunner(_SECONDS_PER_LOOK, None, find_py_spy)
        self._places: Counter[tuple[Frame, ...]] = Counter()
        self._failure = "py-spy gave no answer in time"

    def watch(self, seconds: float) -> None:
        """Look at random moments, since even ones could keep meeting the same part of a training step."""
        began, failures = time.monotonic(), 0
        looks = min(_MOST_LOOKS, int(seconds * _LOOKS_PER_SECOND))
        for number in range(looks):
            time.sleep(max(0, began + (number + random.random()) * seconds / looks - time.monotonic()))
            if time.monotonic() > began + seconds or (failures >= _MOST_FAILURES and not self._places):
                return
            failures += not self._look()

    def _look(self) -> bool:
        try:
            output = self._runner.run(["py-spy", "dump", "--nonblocking", "--json", "--pid", str(self._pid)], "py-spy")
            stacks = parse_stacks(output.text) if output.status == 0 else []
        except OSError as error:
            self._failure = f"py-spy cannot be run ({os.strerror(error.errno) if error.errno else 'not installed'})"
            return False
        except ValueError:
            self._failure = "py-spy's answer was not understood"
            return False
        if stacks:
            self._places[outline(stacks[0].frames)] += 1
        elif "permission denied" in output.error.lower():
            self._failure = _NOT_ALLOWED
        else:
            first_line = output.error.strip().partition("\n")[0].removeprefix("Error: ")
            self._failure = f"py-spy found no Python stack ({first_line[:100] or 'no message'})"
        return bool(stacks)

    def result(self) -> tuple[tuple[Sighting, ...], str]:
        """Return the places, the commonest first, and why there are none if that is so."""
        places = self._places.copy().most_common(_MOST_SIGHTINGS)
        return tuple(Sighting(*place) for place in places), "" if places else self._failure
