"""NVIDIA's driver files and `nvidia-smi`."""

import re
from collections.abc import Mapping
from itertools import permutations
from typing import NamedTuple, TypeVar

from hostcheck.collectors.fact import Fact, Known, Unknown, first_known
from hostcheck.collectors.gpu import holders
from hostcheck.collectors.gpu.records import NOT_GIVEN, Matrix, ToolFailure, VendorGpu, VendorView
from hostcheck.collectors.gpu.tools.nvidia_matrix import MATRIX
from hostcheck.collectors.gpu.tools.nvidia_nvlink import NVLINKS, NvLinks
from hostcheck.collectors.gpu.tools.nvidia_query import COMMAND, QUERY, Health, SmiReport
from hostcheck.collectors.machine.pci import NVIDIA, PciTree, addresses_in, normal_address
from hostcheck.collectors.machine.system import read_clock
from hostcheck.collectors.machine.tools.collect_env import COLLECT_ENV
from hostcheck.collectors.sources.base import Output, Source, keep_lines
from hostcheck.collectors.sources.driver_roots import DRIVER_ROOTS
from hostcheck.collectors.sources.tool import Tool
from hostcheck.collectors.sources.vantage import read_vantage

T = TypeVar("T")

_DRIVER = "/proc/driver/nvidia"
_MODULE = "/sys/module/nvidia"
_HOST_PID_NAMESPACE = "pid:[4026531836]"  # the kernel fixes this number
_FABRIC_CONFIG = "/usr/share/nvidia/nvswitch/fabricmanager.cfg"
_CAP_SYS_RAWIO = 17  # which a container gets with all the others, and hardly ever alone
_NO_PERMISSION = 4  # nvidia-smi's exit status


class Nvidia(NamedTuple):
    view: VendorView = VendorView()
    failure: Fact[ToolFailure | None] = NOT_GIVEN  # None: nvidia-smi answered
    health: Fact[Mapping[str, Health]] = NOT_GIVEN  # by PCI address
    nvlinks: Fact[Mapping[int, NvLinks]] = NOT_GIVEN  # by GPU number
    has_nvswitch: bool = False  # on the bus, or in a switch tray that the GPUs register with
    sees_fabric_manager: bool = False  # it would be among the processes that this one can see
    persisted_by: tuple[int, ...] = ()  # what seems to be nvidia-persistenced, and holds a GPU; read only after a hang
    shares_switches: bool = False  # Fabric Manager activates a partition only for a tenant
    unstarted: tuple[str, ...] = ()  # the addresses of GPUs that the driver has, and nvidia-smi leaves out
    read_at: float | None = None  # seconds after boot


def read_nvidia(source: Source, pci: Fact[PciTree]) -> Nvidia:
    tree = pci.assuming({})
    if not any(name.startswith("nvidia-smi") for name in source.stored_commands()):
        drivers = [each.driver for each in tree.values() if each.is_gpu and each.vendor.or_none() == NVIDIA]
        if not drivers:
            gpus = _reported_gpus(source)
            return Nvidia(VendorView(gpus, _read_version(source))) if gpus else Nvidia()
        # nvidia-smi would load the module, and finds nothing where every GPU is kept for guests.
        module = source.exists(f"{_MODULE}/initstate")
        is_loaded = module.or_none() or source.exists(f"{_DRIVER}/version").or_none()
        if not is_loaded or all(driver.absent or driver.assuming("nvidia") != "nvidia" for driver in drivers):
            return _not_asked(source, module.why or "the nvidia driver is not in use")
        if holders.is_confidential_guest(source) and holders.count_held_gpus(source) < len(drivers):
            return _not_asked(source, "a confidential guest's GPUs are asked only while something holds them all")
    ran = _run(source, QUERY)
    if ran.absent:
        ran = Unknown(COMMAND, "nvidia-smi is not installed")
    elif ran.known and (ran.value.status == _NO_PERMISSION or "NVML: Insufficient Perm" in ran.value.text):
        ran = Unknown(COMMAND, "no permission to open the GPUs")
    failure = ran.map(lambda output: _failure(COMMAND, output))
    query = ran.map(lambda output: QUERY.parse(output.text))
    if not query.known and (failed := failure.or_none()):
        query = Unknown(COMMAND, "nvidia-smi gave no answer" if failed.status is None else "nvidia-smi failed")
    nvidia = _read_links(source, tree, query, failure)
    has_hung = (failed := nvidia.failure.or_none()) is not None and failed.status is None
    return nvidia._replace(
        sees_fabric_manager=nvidia.has_nvswitch and _sees_host_processes(source),
        persisted_by=tuple(holders.find_persistence_holders(source)) if has_hung else (),
        shares_switches=nvidia.has_nvswitch and _shares_switches(source),
        unstarted=_unstarted(source, tree, query.value) if query.known and not failed else (),
        read_at=read_clock(source).uptime.or_none(),
    )


def _not_asked(source: Source, why: str) -> Nvidia:
    unasked = Unknown(COMMAND, why)
    return Nvidia(VendorView(driver_version=_read_version(source)), unasked, unasked, unasked)


def _run(source: Source, tool: Tool[T]) -> Fact[Output]:
    ran = source.command(*tool.argv(), keep=tool.keep)
    is_killed = ran.known and ran.value.was_killed
    return Unknown(tool.command, "nvidia-smi was killed before it answered") if is_killed else ran


def _shares_switches(source: Source) -> bool:
    files = (
        source.text(root + _FABRIC_CONFIG, keep_lines("FABRIC_MODE=", "SHARED_FABRIC_MODE="))
        for root in (*DRIVER_ROOTS, "")
    )
    setting = next((text.value for text in files if text.known), "")
    return bool(re.search(r"=\s*[12]\b", setting))


def _unstarted(source: Source, tree: PciTree, query: SmiReport) -> tuple[str, ...]:
    """Return the GPUs that the driver has but nvidia-smi leaves out.

    Only root outside any job, or in a privileged container, is sure to be shown every GPU.
    """
    unlisted = [bdf for bdf, each in tree.items() if each.is_gpu and each.driver.or_none() == "nvidia"]
    unlisted = [bdf for bdf in unlisted if bdf not in query.health]
    if not unlisted or not _sees_host_processes(source):
        return ()
    status = source.text("/proc/self/status", keep_lines("Uid:", "CapEff:", "Cpus_allowed_list:"))
    cgroup = source.text("/proc/self/cgroup", lambda text: " ".join(re.findall("slurm|kubepods|docker|pbs|lsf", text)))
    capabilities = re.search(r"CapEff:\s([0-9a-f]+)", status.assuming(""))
    is_privileged = (
        capabilities and int(capabilities[1], 16) >> _CAP_SYS_RAWIO & 1 and read_vantage(source).has_host_root
    )
    if not re.search(r"Uid:\s0\b", status.assuming("")) or not (is_privileged or cgroup.if_absent("").or_none() == ""):
        return ()
    informed = {bdf: source.text(f"{_DRIVER}/gpus/{bdf}/information").assuming("") for bdf in unlisted}
    return tuple(
        bdf for bdf, text in informed.items() if text and not re.search(r"(Excluded|Blacklisted):\s*Yes", text)
    )


def _sees_host_processes(source: Source) -> bool:
    """Return whether /proc shows the host's processes. It does not in a container, or when mounted with hidepid."""
    namespace = source.link("/proc/self/ns/pid").assuming(_HOST_PID_NAMESPACE)
    return namespace == _HOST_PID_NAMESPACE and source.attribute("/proc/1/comm").or_none() in ("systemd", "init")


def _read_links(source: Source, tree: PciTree, query: Fact[SmiReport], failure: Fact[ToolFailure | None]) -> Nvidia:
    """Read the GPUs' links.

    Each nvidia-smi call takes the driver's locks, so on a live host only the needed calls are made.
    """
    health = query.map(lambda found: found.health)
    has_nvswitch = any(device.is_nvswitch for device in tree.values()) or any(
        each.fabric.known for each in health.assuming({}).values()
    )
    stored = source.stored_commands()

    def ask(tool: Tool[T], is_needed: bool) -> Fact[T]:
        nonlocal failure
        origin = tool.command
        if tool.file() not in stored and not (is_needed and query.known):
            return Unknown(origin, query.why or "not needed here")
        ran = _run(source, tool)
        if ran.known and not failure.or_none():
            # These two also fail where a feature is unsupported, which is no fault of the driver.
            failed = _failure(origin, ran.value)
            if failed and (failed.status is None or failed.lost or failed.cannot_start):
                failure = Known(failed, origin)
        if ran.known and ran.value.status != 0 and not (ran.value.status and "Link 0:" in ran.value.text):
            return Unknown(origin, "nvidia-smi gave no answer" if ran.value.status is None else "nvidia-smi failed")
        return ran.map(lambda output: tool.parse(output.text))

    nvlinks = ask(NVLINKS, is_needed=True)
    active = {number: len(links.rates) for number, links in nvlinks.assuming({}).items() if links.rates}
    # Only direct NVLinks need the matrix: sysfs gives the PCIe paths, and behind NVSwitch all GPUs are peers.
    matrix = ask(MATRIX, is_needed=len(active) > 1 and not has_nvswitch)
    if matrix.known:
        peers = _matrix_peers(matrix.value)
    else:
        peers = {(a, b): f"NV{min(active[a], active[b])}" for a, b in permutations(active, 2) if has_nvswitch}
    lost = failed.lost if (failed := failure.or_none()) else ()
    gpus = _list_gpus(source, query, lost, nvlinks.assuming({}), matrix.or_none())
    version = first_known(_read_version(source), lambda: query.map(lambda found: found.driver_version.value))
    omits_gpus = query.known and (query.value.attached or 0) > len(gpus)
    return Nvidia(VendorView(gpus, version, matrix, peers, omits_gpus), failure, health, nvlinks, has_nvswitch)


def _failure(command: str, output: Output) -> ToolFailure | None:
    before, _, rest = output.text.partition("<nvidia_smi_log>")
    _, is_complete, after = rest.rpartition("</nvidia_smi_log>")
    said = f"{before}\n{after if is_complete else ''}\n{output.error}"
    lost = re.findall(
        r"device handle for (?i:GPU) ?(?:\d+: )?([0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7])", said
    )
    if not lost and (output.status == 0 or is_complete) and "Failed to initialize NVML" not in said:
        return None
    lines = [line.strip() for line in said.splitlines() if line.strip() and not line.lstrip().startswith("<")]
    return ToolFailure(
        command,
        output.status,
        " ".join(lines)[:300],
        lost=tuple(dict.fromkeys(map(normal_address, lost))),
        finds_no_gpu="No devices were found" in said,
        cannot_start="Failed to initialize" in said,
        has_version_mismatch="version mismatch" in said,
    )


def _list_gpus(
    source: Source, query: Fact[SmiReport], lost: tuple[str, ...], nvlinks: Mapping[int, NvLinks], matrix: Matrix | None
) -> tuple[VendorGpu, ...]:
    found = query.value.gpus if query.known else _read_driver_gpus(source)
    if found and (skipped := set(lost) - {gpu.bdf for gpu in found}):
        # A GPU that the tool cannot reach keeps its number.
        ordered = sorted([*found, *(VendorGpu(0, bdf) for bdf in skipped)], key=lambda gpu: gpu.bdf or "")
        found = tuple(gpu._replace(number=number) for number, gpu in enumerate(ordered))
    if not found:
        named = {number: VendorGpu(number, model=links.model, uuid=links.uuid) for number, links in nvlinks.items()}
        named = {gpu.number: gpu for gpu in _reported_gpus(source)} | named
        numbers = {*named, *(int(name[3:]) for name in (matrix.gpus if matrix else ()))}
        found = tuple(named.get(number, VendorGpu(number)) for number in sorted(numbers))
    if not matrix:
        return found
    return tuple(
        gpu._replace(
            numa_node=matrix.numa_nodes.get(f"GPU{gpu.number}"),
            on_grace=gpu.on_grace or f"GPU{gpu.number}" in matrix.memory_nodes,
        )
        for gpu in found
    )


def _reported_gpus(source: Source) -> tuple[VendorGpu, ...]:
    models = source.stored(COLLECT_ENV).map(lambda report: report.gpu_models).assuming({})
    return tuple(VendorGpu(number, model=model) for number, model in sorted(models.items()))


def _read_driver_gpus(source: Source) -> tuple[VendorGpu, ...]:
    gpus = []
    for number, bdf in enumerate(source.listing(f"{_DRIVER}/gpus", lambda name: bool(addresses_in(name))).assuming([])):
        lines = source.text(f"{_DRIVER}/gpus/{bdf}/information").assuming("").splitlines()
        fields = {}
        for line in lines:
            name, _, value = line.partition(":")
            if "?" not in value:  # The driver prints question marks for what it has not yet read from the GPU.
                fields[name] = value.strip()
        minor = fields.get("Device Minor", "")
        nodes = (f"/dev/nvidia{minor}",) if minor.isdigit() else ()
        model, uuid, firmware = map(fields.get, ("Model", "GPU UUID", "Video BIOS"))
        gpus.append(VendorGpu(number, bdf, model, uuid, device_nodes=nodes, firmware=firmware))
    return tuple(gpus)


def _read_version(source: Source) -> Fact[str]:
    return first_known(
        source.attribute(f"{_MODULE}/version"),
        lambda: source.text(f"{_DRIVER}/version").map(lambda text: str(re.findall(r"\s(\d{3}\.[\d.]+)\s", text)[0])),
        lambda: source.stored(COLLECT_ENV).map(lambda report: report.nvidia_driver.value),
    )


def _matrix_peers(matrix: Matrix) -> dict[tuple[int, int], str]:
    return {
        (int(a[3:]), int(b[3:])): matrix.cells[a, b]
        for a, b in permutations(matrix.gpus, 2)
        if matrix.cells[a, b].startswith("NV")
    }
