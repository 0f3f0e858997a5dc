"""AMD's KFD topology and RAS counts, `rocm-smi` and `amd-smi`.

The tools are slow, so they are run only for what sysfs lacks: KFD's topology where that is missing, and the state of
the xGMI ports, since KFD's links date from when the driver was loaded.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from hostcheck.collectors.fact import Fact, Known, Unknown, first_known
from hostcheck.collectors.gpu.amd_kfd import physical_address, read_kfd
from hostcheck.collectors.gpu.amd_records import AmdReading, Peer, XgmiPorts
from hostcheck.collectors.gpu.records import NOT_GIVEN, ToolFailure, VendorGpu, VendorView
from hostcheck.collectors.machine.pci import AMD, DEVICES, PciDevice, PciTree
from hostcheck.collectors.sources.base import Output, Source
from hostcheck.collectors.sources.tool import Tool

_DISPLAY_CLASS = 0x0300


class BlockErrors(NamedTuple):
    """One hardware block's errors since the driver was loaded."""

    uncorrectable: int
    deferred: int  # uncorrectable, and found before anything used the data

    def __str__(self) -> str:
        return f"{self.uncorrectable} uncorrectable, {self.deferred} deferred"


class Amd(NamedTuple):
    """The host's AMD GPUs. Mappings are keyed by the numbers of `view.gpus`, except where a comment says otherwise."""

    view: VendorView = VendorView()
    peers: Fact[Mapping[tuple[int, int], Peer]] = NOT_GIVEN  # a pair that is not listed is unknown
    ports: Mapping[int, XgmiPorts] = {}
    ras: Mapping[str, Fact[tuple[Fact[BlockErrors], ...]]] = {}  # by PCI address; absent without RAS
    failure: ToolFailure | None = None
    unstarted: tuple[str, ...] = ()  # the addresses of GPUs that have their driver, and no KFD node


def read_amd(source: Source, pci: Fact[PciTree]) -> Amd:
    tree = pci.assuming({})
    devices = [device for device in tree.values() if device.is_gpu and device.vendor.or_none() == AMD]
    if tree and not devices:
        return Amd()
    kfd = read_kfd(source, tree)
    bound = [device for device in devices if device.driver.or_none() == "amdgpu" and not device.suspended]
    texts, failure = _read_tools(source, kfd, may_run=bool(bound))
    started = {gpu.bdf for gpu in kfd.value.gpus} if kfd.known and kfd.value.hides_nothing else None
    accelerators = [device.bdf for device in bound if device.class_id.or_none() != _DISPLAY_CLASS]
    unstarted = () if started is None else tuple(bdf for bdf in accelerators if bdf not in started)
    readings = [each.map(lambda found: _by_package(found, tree)) for each in (kfd, *texts)]
    readings = [each for each in readings if each.known and each.value.gpus]
    ras = {device.bdf: _read_ras(source, device) for device in devices}
    if not readings:
        unread = Unknown(kfd.origin, kfd.why or "lists no GPU that this process may use")
        return Amd(peers=unread, ras=ras, failure=failure, unstarted=unstarted)
    gpus = _merge_gpus([each.value for each in readings])
    readings = [each.map(lambda found: _renumbered(found, gpus)) for each in readings]
    linked = [each.map(lambda found: found.peers) for each in readings if each.value.peers]
    peers = linked[0] if linked else Unknown(readings[0].origin, "shows no GPU links")
    peer_links = {pair: "XGMI" for pair, peer in peers.value.items() if peer.is_xgmi} if linked else {}
    versions = [Known(text, each.origin) for each in readings if (text := each.value.driver_version)]
    version = first_known(source.attribute("/sys/module/amdgpu/version"), lambda: next(iter(versions), NOT_GIVEN))
    view = VendorView(gpus, version, peer_links=peer_links)
    ports = {number: found for each in readings for number, found in each.value.ports.items()}
    return Amd(view, peers, ports, ras, failure, unstarted)


def _read_tools(
    source: Source, kfd: Fact[AmdReading], may_run: bool
) -> tuple[list[Fact[AmdReading]], ToolFailure | None]:
    stored = source.stored_commands()
    has_xgmi = kfd.known and any(peer.is_xgmi for peer in kfd.value.peers.values())
    is_needed = source.live and may_run and (kfd.absent or (has_xgmi and not _has_old_rocm(source)))
    if not is_needed and not any(name.startswith(("rocm-smi", "amd-smi")) for name in stored):
        return [], None
    from hostcheck.collectors.gpu.tools import amd_smi, rocm_smi

    def run(*tools: Tool[AmdReading]) -> dict[Tool[AmdReading], Output]:
        outputs = {tool: source.command(*tool.argv()).or_none() for tool in tools}
        return {tool: output for tool, output in outputs.items() if output and not output.was_killed}

    sections = (rocm_smi.BUS, rocm_smi.TOPOLOGY, rocm_smi.NUMA, rocm_smi.BANDWIDTH, rocm_smi.METRICS)
    whole = (rocm_smi.JSON, amd_smi.TOPOLOGY_JSON, amd_smi.TOPOLOGY, amd_smi.XGMI, rocm_smi.CONCISE)
    if not source.live:
        ran = run(*sections, *whole)
    else:
        ran = run(amd_smi.XGMI) if has_xgmi else run(amd_smi.TOPOLOGY_JSON, amd_smi.XGMI)
        # Where amd-smi hangs, so would rocm-smi.
        if not any(output.status in (0, None) for output in ran.values()):
            topology = [] if has_xgmi else [rocm_smi.TOPOLOGY]
            ran |= run(rocm_smi.BUS, *topology, rocm_smi.METRICS)
    # rocm-smi exits with an error if one value is unsupported, so its text counts whatever its status.
    joined = Known("\n==\n".join(ran[tool].text for tool in sections if tool in ran), "rocm-smi")
    readings = [joined.map(rocm_smi.parse_rocm_smi)]
    readings += [Known(ran[tool].text, tool.command).map(tool.parse) for tool in whole if tool in ran]
    # Where KFD works, a tool that fails is only too old or badly installed.
    is_any_read = any(each.known and each.value.gpus for each in (kfd, *readings))
    for tool, output in ran.items():
        if output.status is None or (output.status and not is_any_read):
            message = " ".join(f"{output.text} {output.error}".split())[:300]
            return readings, ToolFailure(tool.command, output.status, message)
    return readings, None


def _has_old_rocm(source: Source) -> bool:
    """Return whether ROCm is 6.2 or older. Those tools show no xGMI ports, and give PCIe's rate as that of xGMI."""
    release = re.match(r"(\d{1,3})\.(\d{1,3})", source.attribute("/opt/rocm/.info/version").assuming(""))
    return release is not None and (int(release[1]), int(release[2])) <= (6, 2)


def _by_package(reading: AmdReading, tree: PciTree) -> AmdReading:
    """Return the reading with each GPU's partitions merged into one GPU."""
    packages: dict[object, VendorGpu] = {}
    for gpu in reading.gpus:
        bdf = gpu.bdf and physical_address(gpu.bdf, tree)
        packages.setdefault(bdf or gpu.number, gpu._replace(bdf=bdf))
    gpus = tuple(packages.values())
    if len(gpus) == len(reading.gpus):
        return reading._replace(gpus=gpus)
    return _with_numbers(reading, {gpu.number: number for number, gpu in enumerate(gpus)})._replace(
        gpus=tuple(gpu._replace(number=number) for number, gpu in enumerate(gpus))
    )


def _merge_gpus(readings: list[AmdReading]) -> tuple[VendorGpu, ...]:
    """Return the GPUs of the first reading that has addresses, with the models and numbers that the tools give them."""
    gpus = readings[0].gpus
    for reading in readings:
        if all(gpu.bdf for gpu in reading.gpus):
            gpus = reading.gpus
            break
    for reading in reversed(readings[1:]):
        others = {gpu.bdf: gpu for gpu in reading.gpus}
        if None not in others and others.keys() == {gpu.bdf for gpu in gpus}:
            gpus = tuple(
                gpu._replace(number=others[gpu.bdf].number, model=gpu.model or others[gpu.bdf].model) for gpu in gpus
            )
    return tuple(sorted(gpus, key=lambda gpu: gpu.number))


def _renumbered(reading: AmdReading, gpus: tuple[VendorGpu, ...]) -> AmdReading:
    """Return the reading with the numbers of `gpus`.

    A text with no addresses can be matched only if it has as many GPUs.
    """
    by_address = {gpu.bdf: gpu.number for gpu in gpus if gpu.bdf}
    if by_address and all(gpu.bdf for gpu in reading.gpus):
        return _with_numbers(
            reading, {gpu.number: by_address[gpu.bdf] for gpu in reading.gpus if gpu.bdf in by_address}
        )
    return _with_numbers(reading, {gpu.number: gpu.number for gpu in gpus if len(gpus) == len(reading.gpus)})


def _with_numbers(reading: AmdReading, new: Mapping[int, int]) -> AmdReading:
    return reading._replace(
        peers={(new[a], new[b]): peer for (a, b), peer in reading.peers.items() if a in new and b in new},
        ports={new[number]: ports for number, ports in reading.ports.items() if number in new},
    )


def _read_ras(source: Source, device: PciDevice) -> Fact[tuple[Fact[BlockErrors], ...]]:
    folder = f"{DEVICES}/{device.bdf}/ras"
    if device.suspended:
        return Unknown(folder, "the device is asleep")
    # Where the driver reads errors from ACA banks, "umc_err_count" is "aca_umc".
    listed = source.listing(folder, lambda name: name.endswith("_err_count") or name.startswith("aca_"))
    return listed.map(
        lambda names: tuple(source.text(f"{folder}/{name}", limit=4096).map(_parse_ras) for name in names)
    )


def _parse_ras(text: str) -> BlockErrors:
    counts = dict(re.findall(r"(\w+): (\d+)", text))
    return BlockErrors(int(counts["ue"]), int(counts.get("de", 0)))
