"""`hostcheck affinity`, in the forms that schedulers take."""

import re
from collections.abc import Sequence

from hostcheck.checking import Report
from hostcheck.collectors.errors import InputError
from hostcheck.collectors.fact import Fact
from hostcheck.collectors.machine.numa import Core
from hostcheck.collectors.ranges import write_ranges
from hostcheck.outputs.report.json import dump
from hostcheck.outputs.tables import draw_table
from hostcheck.outputs.terminal import Screen, export_line, printable
from hostcheck.rules.views.topology.best_gpus import faults_of, link_count
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.gpu_health import health_of
from hostcheck.rules.views.topology.placement import PlacedGpu


def _fields(placed: PlacedGpu) -> dict[str, str | int | None]:
    return {
        "index": placed.gpu.number,
        "bdf": placed.gpu.bdf,
        "nic": placed.nic and placed.nic.name,
        "path": placed.path.or_none(),
        "numa_node": placed.numa_node,
        "cpus": write_ranges(placed.cpus) or None,
    }


def as_table(gpus: Sequence[PlacedGpu], screen: Screen) -> str:
    rows = []
    for placed in gpus:
        rows.append(["?" if value is None else str(value) for value in _fields(placed).values()])
    return draw_table(("GPU", "address", "NIC", "path", "NUMA node", "CPUs"), rows, screen) + "\n"


def as_json(report: Report, gpus: Sequence[PlacedGpu]) -> str:
    return dump({"schema": 1, "host": report.hostname, "gpus": list(map(_fields, gpus))})


def has_gap_in_numbers(report: Report) -> bool:
    """Tell whether CUDA's GPU numbers may differ from ours. CUDA skips a dead GPU, and renumbers the later ones."""
    is_one_lost = any(health.is_lost for health in report.host.nvidia.health.assuming({}).values())
    return is_one_lost or not all(gpu.details and gpu.details.uuid for gpu in report.views[Devices].gpus)


def without_dead(report: Report, gpus: Sequence[PlacedGpu]) -> list[PlacedGpu]:
    """Leave out dead GPUs. CUDA stops reading its device list at one, and would drop the GPUs after it."""

    def is_dead(placed: PlacedGpu) -> bool:
        health = health_of(placed.gpu, report.host)
        is_counted = health.known and not health.value.is_lost
        faults = faults_of(placed, report.outcome.findings)
        return not is_counted and any(fault.rule == "gpu-errors" and fault.severity == "critical" for fault in faults)

    return [placed for placed in gpus if not is_dead(placed)] or list(gpus)


def as_environment(report: Report, gpus: Sequence[PlacedGpu]) -> str:
    numbers = [n for each in gpus for n in (each.gpu.details and each.gpu.details.runtime_numbers) or [each.gpu.number]]
    listed = ",".join(map(str, numbers))
    uuids = [each.gpu.details.uuid for each in gpus if each.gpu.details and each.gpu.details.uuid]
    for_cuda = ",".join(uuids) if len(uuids) == len(gpus) and has_gap_in_numbers(report) else listed
    variables = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": for_cuda}
    if gpus[0].gpu.is_amd:
        variables = {"ROCR_VISIBLE_DEVICES": listed}
    if nics := dict.fromkeys(each.nic.name for each in gpus if each.nic):
        variables["NCCL_IB_HCA"] = "=" + ",".join(nics)
    for rank, placed in enumerate(gpus):
        fields = _fields(placed)
        known = (name for name in ("nic", "numa_node", "cpus") if fields[name] is not None)
        variables |= {f"HOSTCHECK_RANK{rank}_{name.upper()}": str(fields[name]) for name in known}
    return "".join(export_line(name, value) + "\n" for name, value in variables.items())


def as_gres(
    report: Report, gpus: Sequence[PlacedGpu], cores: Fact[tuple[Core, ...]], gres_type: str | None = None
) -> str:
    """Return the lines for Slurm's gres.conf.

    Slurm numbers cores, not threads, socket by socket, and accepts only whole sockets. If slurm.conf names a GPU type,
    the lines must name the same type.
    """
    if not cores.known:
        raise InputError(f"gres.conf needs the CPU topology ({cores})")
    sockets = sorted(core.socket for core in cores.value)
    devices, node = report.views[Devices], re.sub(r"[^\w-]", "_", report.hostname.partition(".")[0])
    name = f"Name=gpu Type={gres_type}" if gres_type else "Name=gpu"
    lines = []
    for placed in gpus:
        gpu = placed.gpu
        if not gpu.details or not gpu.details.device_nodes:
            raise InputError(f"gres.conf needs the device file of {gpu}, which its driver does not show")
        own = {core.socket for core in cores.value if core.cpus[0] in placed.cpus}
        numbers = write_ranges(number for number, socket in enumerate(sockets) if socket in own)
        links = ",".join(str(-1 if other is placed else link_count(devices, gpu, other.gpu)) for other in gpus)
        # Links has one entry for each device, which a partitioned GPU would upset.
        is_whole = all(each.gpu.details and len(each.gpu.details.device_nodes) == 1 for each in gpus)
        extras = f" Cores={numbers}" if numbers else ""
        if is_whole:
            extras += f" Links={links}"
        lines += [f"NodeName={node} {name} File={printable(file)}{extras}\n" for file in gpu.details.device_nodes]
    return "".join(lines)
