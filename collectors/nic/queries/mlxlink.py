"""An InfiniBand port's error ratio and module, which only NVIDIA's mlxlink and its open twin mstlink can tell."""

import contextlib
import errno
import os
from typing import TYPE_CHECKING, Any

from hostcheck.collectors.sources.query import Pace, Query

if TYPE_CHECKING:
    from hostcheck.collectors.sources.programs import ProgramRunner


def ask(programs: "ProgramRunner", device: str) -> dict[str, Any]:
    for program in ("mlxlink", "mstlink"):
        with contextlib.suppress(FileNotFoundError):
            return _run(programs, program, device)
    raise FileNotFoundError(errno.ENOENT, "not installed")


def _run(programs: "ProgramRunner", program: str, device: str) -> dict[str, Any]:
    from hostcheck.collectors.nic.tools.mlxlink import MLXLINK

    # One lock for both, and for all devices: a second client of the firmware's semaphore fails.
    output = programs.run([program, *MLXLINK.argv(netdev=device)[1:]], "mlxlink")
    if output.status is None:
        raise OSError(0, f"{program} gave no answer")
    try:
        return MLXLINK.parse(output.text)  # It may also fail after the part that counts.
    except ValueError:
        if not output.status:
            raise
    raise PermissionError(errno.EPERM, "") if os.geteuid() else OSError(0, f"{program} failed")


_PORT = "/sys/class/infiniband/{}/ports/1"
# Each call takes most of a second of CPU.
_PACE = Pace(1800, (f"{_PORT}/phys_state", f"{_PORT}/counters/link_downed"))
MLXLINK_QUERY = Query("mlxlink", ask, runs_in_child=True, pace=_PACE)
