"""`nvidia-smi -q -x`, from driver 418 on."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from hostcheck.collectors.fact import Absent, Fact, Known, Unknown
from hostcheck.collectors.gpu.records import VendorGpu
from hostcheck.collectors.machine.pci import Link, normal_address
from hostcheck.collectors.sources.tool import InPaste, Tool
from hostcheck.collectors.sources.xml import parse_xml

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

COMMAND = "nvidia-smi -q -x"
_SPEEDS = {"1": 2.5, "2": 5.0, "3": 8.0, "4": 16.0, "5": 32.0, "6": 64.0, "7": 128.0}
_UNSUPPORTED = ("", "N/A", "Not Supported", "Requested functionality has been deprecated")


class Fabric(NamedTuple):
    """A GPU's registration with its NVSwitch fabric."""

    state: str  # "Completed", "In Progress" or "Not Started"
    status: str | None  # "Success", or the error
    health: Mapping[str, str]


class Health(NamedTuple):
    """Each fact is absent where the GPU or its driver lacks the feature."""

    fabric: Fact[Fabric]
    uncorrectable: Fact[int]  # ECC errors since the driver was loaded
    remap_failed: Fact[bool]
    unrepairable: Fact[bool]
    sram_worn_out: Fact[bool]
    pending_repairs: tuple[Fact[bool], ...]  # each takes effect at the next reset
    recovery_action: Fact[str]  # "None", or what the driver asks for
    has_mig: bool

    @property
    def error_facts(self) -> tuple[Fact[object], ...]:
        return (self.uncorrectable, self.remap_failed, self.unrepairable, self.sram_worn_out, *self.pending_repairs)


class Query(NamedTuple):
    driver_version: Fact[str]
    gpus: tuple[VendorGpu, ...]
    health: Mapping[str, Health]  # by PCI address


def without_processes(text: str) -> str:
    """Also drops the clock tables, which are most of the text. Names go unescaped, and could break the XML."""
    kept, position = [], 0
    for opening in re.finditer(r"<(processes|accounted_processes|supported_clocks)>", text):
        if opening.start() >= position:
            kept.append(text[position : opening.start()])
            end = text.find(closing := f"</{opening[1]}>", opening.end())
            position = len(text) if end < 0 else end + len(closing)
    return "".join(kept) + text[position:]


def parse_query(text: str) -> Query:
    """Warnings and prompts may stand around the XML. Raises ValueError with the cause."""
    _, opening, rest = without_processes(text).partition("<nvidia_smi_log>")
    if not opening:
        raise ValueError("there is no <nvidia_smi_log> element")
    body, closing, _ = rest.partition("</nvidia_smi_log>")
    log = parse_xml(opening + body + closing)
    gpus, health = [], {}
    for number, element in enumerate(log.findall("gpu")):
        bdf = normal_address(element.get("id") or element.findtext("pci/pci_bus_id", ""))
        gpus.append(_gpu(element, number, bdf))
        health[bdf] = _health(element)
    return Query(_field(log, "driver_version"), tuple(gpus), health)


def _field(element: "Element", path: str) -> Fact[str]:
    text, origin = element.findtext(path, "").strip(), f"{COMMAND} {path}"
    return Absent(origin) if text in _UNSUPPORTED else Known(text, origin)


def _flag(element: "Element", path: str) -> Fact[bool]:
    return _field(element, path).map({"Yes": True, "No": False}.__getitem__)


def _gpu(gpu: "Element", number: int, bdf: str) -> VendorGpu:
    minor = _field(gpu, "minor_number").map(int).or_none()
    return VendorGpu(
        number,
        bdf,
        model=_field(gpu, "product_name").or_none(),
        uuid=_field(gpu, "uuid").or_none(),
        device_nodes=() if minor is None else (f"/dev/nvidia{minor}",),
        is_busy=_field(gpu, "performance_state").map(lambda state: int(state.removeprefix("P")) == 0),
        link=_link(gpu, "current"),
        max_link=_link(gpu, "max"),
        on_grace=_field(gpu, "c2c_mode").or_none() == "Enabled",
        in_guest=_field(gpu, "gpu_virtualization_mode/virtualization_mode").or_none() in ("Pass-Through", "VGPU"),
        firmware=_field(gpu, "vbios_version").or_none(),
    )


def _link(gpu: "Element", which: str) -> Fact[Link]:
    speed = _field(gpu, f"pci/pci_gpu_link_info/pcie_gen/{which}_link_gen").map(_SPEEDS.__getitem__)
    width = _field(gpu, f"pci/pci_gpu_link_info/link_widths/{which}_link_width").map(lambda text: int(text.rstrip("x")))
    origin = f"{COMMAND} {which}_link_{{gen,width}}"
    if speed.known and width.assuming(0) > 0:
        return Known(Link(speed.value, width.value), origin)
    return Unknown(origin, "the GPU reports no link figures")


def _health(gpu: "Element") -> Health:
    action = _field(gpu, "gpu_recovery_action")
    if not action.known:
        action = _flag(gpu, "gpu_reset_status/reset_required").map(lambda needed: "Reset" if needed else "None")
    repairs = (
        "remapped_rows/remapped_row_pending",
        "retired_pages/pending_retirement",
        "retired_pages/pending_blacklist",
        "ecc_errors/channel_repair_pending",
        "ecc_errors/tpc_repair_pending",
    )
    return Health(
        fabric=_fabric(gpu),
        uncorrectable=_uncorrectable(gpu),
        remap_failed=_flag(gpu, "remapped_rows/remapped_row_failure"),
        unrepairable=_flag(gpu, "ecc_errors/unrepairable_memory"),
        sram_worn_out=_flag(gpu, "ecc_errors/aggregate/sram_threshold_exceeded"),
        pending_repairs=tuple(_flag(gpu, path) for path in repairs),
        recovery_action=action,
        has_mig=_field(gpu, "mig_mode/current_mig").or_none() == "Enabled",
    )


def _fabric(gpu: "Element") -> Fact[Fabric]:
    health = {item.tag: (item.text or "").strip() for item in gpu.findall("fabric/health/*")}
    status = _field(gpu, "fabric/status").or_none()
    return _field(gpu, "fabric/state").map(lambda state: Fabric(state, status, health))


def _uncorrectable(gpu: "Element") -> Fact[int]:
    origin = f"{COMMAND} ecc_errors/volatile uncorrectable"
    counters = [item for item in gpu.findall("ecc_errors/volatile/*") if "uncorrectable" in item.tag]
    texts = [(item.text or "").strip() for item in counters + gpu.findall("ecc_errors/volatile/double_bit/total")]
    if counts := [text for text in texts if text not in _UNSUPPORTED]:
        return Known(counts, origin).map(lambda texts: sum(map(int, texts)))
    return Absent(origin)


QUERY = Tool(
    COMMAND,
    parse_query,
    paste=InPaste(
        xml_roots=("nvidia_smi_log",),
        hints={r"=NVSMI LOG=|NVIDIA-SMI \d": "of nvidia-smi, give the output of `-q -x`, `topo -m` or `nvlink -s`"},
    ),
    keep=without_processes,
)
ERRORS = Tool(
    "nvidia-smi",
    str,
    mark=r"Unable to determine the device handle|Failed to initialize NVML|NVML library version|NVIDIA-SMI has failed"
    r"|No devices were found",
    paste=InPaste(adds_up=True, only_marked=True, error_of=QUERY),
)
