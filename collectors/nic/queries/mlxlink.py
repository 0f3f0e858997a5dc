"""An InfiniBand port's error ratio and module, which only NVIDIA's mlxlink and its open twin mstlink can tell."""

import contextlib
import errno
import os
import re
from typing import TYPE_CHECKING, Any

from hostcheck.collectors.machine.pci import addresses_in
from hostcheck.collectors.machine.pci_sysfs import RDMA_CLASS
from hostcheck.collectors.sources.query import Query, RefreshInterval

if TYPE_CHECKING:
    from hostcheck.collectors.sources.programs import ProgramRunner


def device_argument(name: str, bdf: str | None) -> str:
    """Return how to name an RDMA device to the tool. mstlink takes mlx5_N or a PCI address, but no other name."""
    return bdf if bdf and not re.fullmatch(r"mlx5_\d+", name) else name


def ask(programs: "ProgramRunner", name: str) -> dict[str, Any]:
    places = addresses_in(os.path.realpath(f"{RDMA_CLASS}/{name}/device"))
    device = device_argument(name, places[-1] if places else None)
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
_REFRESH = RefreshInterval(1800, (f"{_PORT}/phys_state", f"{_PORT}/counters/link_downed"))
MLXLINK_QUERY = Query("mlxlink", ask, runs_in_child=True, refresh=_REFRESH)
