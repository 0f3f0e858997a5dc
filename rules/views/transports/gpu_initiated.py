"""Whether the GPUs of a job can drive the NICs themselves, as DeepEP needs."""

from typing import NamedTuple

from hostcheck.collectors.fact import Unseen
from hostcheck.collectors.host import Host
from hostcheck.collectors.libraries import GpuInitiated, maps_any
from hostcheck.collectors.names import fold
from hostcheck.rules.views.transports.uses import LibraryUse

_SET_THE_OPTION = (
    'Add `options nvidia NVreg_EnableStreamMemOPs=1 NVreg_RegistryDwords="PeerMappingOverride=1;"` to a file in '
    "/etc/modprobe.d, rebuild the initramfs, and reboot."
)


class Hindrance(NamedTuple):
    """What keeps the GPUs from driving the NICs."""

    kind: str
    what: str
    evidence: list[str]
    fix: str
    is_certain: bool = True


def needed_transport(use: LibraryUse) -> tuple[GpuInitiated, str] | None:
    """Return the library's GPU-initiated transport and the name of the program that needs it, if any does."""
    if not (table := use.library.gpu_initiated):
        return None
    mapped = use.ranks[0].activity.libraries
    if program := next((name for file, name in table.needed_by.items() if maps_any(mapped, file)), None):
        return table, program
    return (table, use.library.name) if is_working(use, table) or use.setup.settings.switched(table.switch) else None


def is_working(use: LibraryUse, table: GpuInitiated) -> bool:
    """Return whether all ranks have kept the transport's module, which the library closes when it fails."""
    return all(maps_any(rank.activity.libraries, table.module) for rank in use.ranks)


def hindrance_of(use: LibraryUse, table: GpuInitiated, host: Host) -> Hindrance | None:
    """Return why the transport does not work, or None if it does. Raises Unseen."""
    setup, choice = use.setup, use.choice
    if is_working(use, table):
        return None
    if obstacle := choice.obstacle:
        return Hindrance("devices", obstacle.what, obstacle.evidence, obstacle.fix)
    drivers = {nic.name: nic.rdma.driver for nic in choice.nics if nic.rdma}
    able = [name for name, driver in drivers.items() if driver == table.nic_driver]
    if drivers and all(drivers.values()) and not able:
        evidence = [f"{fold(drivers)}: driver {', '.join(sorted(set(map(str, drivers.values()))))}"]
        fix = "Use a backend for expert parallelism that supports these NICs, or run the job on hosts with ConnectX."
        return Hindrance("nic", f"it works only on {table.nic_driver} NICs", evidence, fix)
    variable = table.name_prefix_variable
    prefix = setup.settings.known_text(variable) or table.nic_driver
    if able and not prefix.startswith("^") and not any(name.startswith(prefix) for name in able):
        evidence = [setup.setting_line(variable), f"the devices are {fold(able)}"]
        fix = f"Set {variable} to the start of the devices' names {setup.where(variable)}."
        return Hindrance("names", f"no device's name begins with {prefix}", evidence, fix, is_certain=False)
    option = host.peer_memory.maps_nic_registers
    if option.value:
        raise Unseen(str(use), f"{table.name} is not running, and this host shows no cause")
    what, evidence = "the GPU driver lacks PeerMappingOverride", [f"{option.origin}: no PeerMappingOverride=1"]
    if forced := setup.settings.switched(table.no_cpu_help):
        return Hindrance("option", what, [*evidence, str(forced)], _SET_THE_OPTION)
    if setup.environment.has_gdrcopy.value:
        evidence.append("GDRCopy is installed, but only newer releases can use it instead of the option")
        return Hindrance("option", what, evidence, _SET_THE_OPTION, is_certain=False)
    fix = f"{_SET_THE_OPTION} Or, at a small cost, load GDRCopy's module gdrdrv and give the job /dev/gdrdrv."
    return Hindrance("option", f"{what}, and the job has no GDRCopy", [*evidence, "/dev/gdrdrv does not exist"], fix)
