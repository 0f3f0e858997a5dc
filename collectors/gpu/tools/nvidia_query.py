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

# nvidia-smi prints NVML's error in place of a value. The first two are faults of the GPU.
_LOST, _NEEDS_RESET = "gpu is lost", "gpu requires reset"
_ERROR = (
    r"GPU is lost|GPU requires reset|.*\bError|Insufficient .*|Invalid .*|Timeout|Uninitialized|Not Found|.* not ready"
    r"|not shown"
)
_NOT_READ = "nvidia-smi could not read it"
_FABRIC_STATES = "Completed|In Progress|Not Started"
_RECOVERY_ACTIONS = r"(?i)None|.*\b(?:Reset|Reboot)\b.*|Drain P2P|Recover IMEX Domain"
_SLOWDOWNS = {
    "hw_thermal_slowdown": "hw_therm_slowdown",
    "hw_power_brake_slowdown": "hw_power_brake",
    "sw_thermal_slowdown": "sw_therm_slowdown",
    "hw_slowdown": None,
}  # each reason, and its counter


class Clocks(NamedTuple):
    """A GPU's clock, and what holds it down. Power capping under load is normal, and is not among the `slowdowns`."""

    slowdowns: Mapping[str, Fact[bool]]  # by reason, whether it is active now
    microseconds: Mapping[str, int]  # by reason, since the driver was loaded
    power_limit: Fact[float]  # watts
    default_power_limit: Fact[float]
    sm_mhz: Fact[int]
    is_power_capped: Fact[bool]


class Utilization(NamedTuple):
    """What a GPU was doing when it was asked."""

    busy_percent: Fact[int]  # the share of the time in which a kernel ran
    watts: Fact[float]


class FabricRegistration(NamedTuple):
    """A GPU's registration with its NVSwitch fabric."""

    state: str  # "Completed", "In Progress" or "Not Started"
    status: str | None  # "Success", or the error
    health: Mapping[str, str]
    domain: str | None = None  # the UUID of its NVLink domain, if that joins several hosts
    clique: str = ""  # the part of the domain that it can reach


class Health(NamedTuple):
    """One GPU's health. Each fact is absent where the GPU or its driver lacks the feature."""

    fabric: Fact[FabricRegistration]
    uncorrectable: Fact[int]  # ECC errors since the driver was loaded
    remap_failed: Fact[bool]
    unrepairable: Fact[bool]
    sram_worn_out: Fact[bool]
    pending_repairs: tuple[Fact[bool], ...]  # each takes effect at the next reset
    recovery_action: Fact[str]  # "None", or what the driver asks for
    has_mig: bool
    clocks: Clocks
    load: Utilization
    is_lost: bool = False
    needs_reset: bool = False  # said in place of its values

    @property
    def error_facts(self) -> tuple[Fact[object], ...]:
        memory = (self.uncorrectable, self.remap_failed, self.unrepairable, self.sram_worn_out, *self.pending_repairs)
        return (*memory, self.recovery_action)


class SmiReport(NamedTuple):
    driver_version: Fact[str]
    gpus: tuple[VendorGpu, ...]
    health: Mapping[str, Health]  # by PCI address
    attached: int | None = None


def without_processes(text: str) -> str:
    """Return the XML without each GPU's process list and all that follows it.

    Users choose their processes' names, and nvidia-smi does not escape them. A name may even forge a GPU's element. A
    forged element is shorter than a real one, so of two with one address the longer is kept.
    """
    body, closing, after = text.rpartition("</nvidia_smi_log>")
    before, *parts = re.split(r'(?=<gpu id=")', body if closing else text)
    gpus: dict[str, str] = {}
    for part in parts:
        gpu, *rest = re.split(r"<(?:accounted_)?processes>", part, maxsplit=1)
        start, _, tables = gpu.partition("<supported_clocks>")  # which are most of the text
        gpu = start + tables.partition("</supported_clocks>")[2] + ("</gpu>" if rest else "")
        address = part[:40].split('"')[1]
        if len(gpu) > len(gpus.get(address, "")):
            gpus.pop(address, None)  # its place gives a GPU its number
            gpus[address] = gpu
    if attached := re.search(r"<attached_gpus>(\d{1,4})<", before):
        real = sorted(gpus.values(), key=len, reverse=True)[: int(attached[1])]
        gpus = {address: gpu for address, gpu in gpus.items() if gpu in real}
    return before + "".join(gpus.values()) + (closing + after if closing else "")


def parse_query(text: str) -> SmiReport:
    """Parse the XML, which may have warnings and prompts around it. Raises ValueError with the cause."""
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
    return SmiReport(_driver_version(log), tuple(gpus), health, _field(log, "attached_gpus").map(int).or_none())


def _driver_version(log: "Element") -> Fact[str]:
    """Return the driver's version. Driver 610 adds "KMD Version", and puts a notice in brackets after the old field."""
    name = "driver_version" if log.find("kmd_version") is None else "kmd_version"
    return _field(log, name).map(lambda text: text.partition("[")[0].strip())


def _field(element: "Element", path: str) -> Fact[str]:
    *groups, text = _texts_along(element, path)
    origin = f"{COMMAND} {path}"
    if not text and _is_error("".join(groups)):
        return Unknown(origin, _NOT_READ)  # one word for the whole group, which is no value
    if text in _UNSUPPORTED:
        return Absent(origin)
    return Unknown(origin, _NOT_READ) if _is_error(text) else Known(text, origin)


def _texts_along(element: "Element", path: str) -> list[str]:
    """Return the text of each element on the path, with "" for a missing element."""
    texts = []
    found: Element | None = element
    for tag in path.split("/"):
        found = None if found is None else found.find(tag)
        texts.append("" if found is None else (found.text or "").strip())
    return texts


def _is_error(text: str) -> bool:
    return re.fullmatch(_ERROR, _bare(text), re.IGNORECASE) is not None


def _bare(text: str) -> str:
    """Return a value in lower case, without the brackets that nvidia-smi sometimes puts around an error."""
    return text.strip().strip("[]() ").lower()


def _one_of(fact: Fact[str], pattern: str) -> Fact[str]:
    return Unknown(fact.origin, _NOT_READ) if fact.known and not re.fullmatch(pattern, fact.value) else fact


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
        serial=_field(gpu, "serial").or_none(),
    )


def _link(gpu: "Element", which: str) -> Fact[Link]:
    speed = _field(gpu, f"pci/pci_gpu_link_info/pcie_gen/{which}_link_gen").map(_SPEEDS.__getitem__)
    width = _field(gpu, f"pci/pci_gpu_link_info/link_widths/{which}_link_width").map(lambda text: int(text.rstrip("x")))
    origin = f"{COMMAND} {which}_link_{{gen,width}}"
    if speed.known and width.assuming(0) > 0:
        return Known(Link(speed.value, width.value), origin)
    return Unknown(origin, "the GPU reports no link figures")


def _health(gpu: "Element") -> Health:
    words = {_bare(item.text or "") for item in gpu.iter()}
    action = _one_of(_field(gpu, "gpu_recovery_action"), _RECOVERY_ACTIONS)
    if action.absent:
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
        clocks=_clocks(gpu),
        load=Utilization(
            busy_percent=_field(gpu, "utilization/gpu_util").map(lambda text: int(text.split()[0])),
            watts=_watts(gpu, "average_power_draw", "instant_power_draw", "power_draw"),
        ),
        is_lost=_LOST in words,
        needs_reset=_NEEDS_RESET in words,
    )


def _clocks(gpu: "Element") -> Clocks:
    stem = "clocks_event_reason" if gpu.find("clocks_event_reasons") is not None else "clocks_throttle_reason"
    is_active = {"Active": True, "Not Active": False}.__getitem__
    counted = "clocks_event_reasons_counters"
    times = {reason: _field(gpu, f"{counted}/{counted}_{counter}") for reason, counter in _SLOWDOWNS.items()}
    counts = {reason: fact.map(lambda text: int(text.split()[0])) for reason, fact in times.items()}
    return Clocks(
        slowdowns={reason: _field(gpu, f"{stem}s/{stem}_{reason}").map(is_active) for reason in _SLOWDOWNS},
        microseconds={reason: count.value for reason, count in counts.items() if count.known},
        power_limit=_watts(gpu, "current_power_limit", "enforced_power_limit", "power_limit"),
        default_power_limit=_watts(gpu, "default_power_limit"),
        sm_mhz=_field(gpu, "clocks/sm_clock").map(lambda text: int(text.split()[0])),
        is_power_capped=_field(gpu, f"{stem}s/{stem}_sw_power_cap").map(is_active),
    )


def _watts(gpu: "Element", *names: str) -> Fact[float]:
    facts = [_field(gpu, f"{group}/{name}") for group in ("gpu_power_readings", "power_readings") for name in names]
    given = next((fact for fact in facts if not fact.absent), facts[0])
    return given.map(lambda text: float(text.split()[0]))


def _fabric(gpu: "Element") -> Fact[FabricRegistration]:
    health = {item.tag: (item.text or "").strip() for item in gpu.findall("fabric/health/*")}
    status = gpu.findtext("fabric/status", "").strip()  # which is one of NVML's errors where joining has failed
    state = _one_of(_field(gpu, "fabric/state"), _FABRIC_STATES)
    if _bare(status) in (_LOST, _NEEDS_RESET, "insufficient permissions"):
        return Unknown(state.origin, _NOT_READ)
    uuid, clique = (gpu.findtext(f"fabric/{tag}", "").strip() for tag in ("clusterUuid", "cliqueId"))
    domain = uuid if "-" in uuid and uuid.strip("0-") else None
    return state.map(
        lambda word: FabricRegistration(word, None if status in _UNSUPPORTED else status, health, domain, clique)
    )


def _uncorrectable(gpu: "Element") -> Fact[int]:
    origin = f"{COMMAND} ecc_errors/volatile uncorrectable"
    counters = [item for item in gpu.findall("ecc_errors/volatile/*") if "uncorrectable" in item.tag]
    texts = [(item.text or "").strip() for item in counters + gpu.findall("ecc_errors/volatile/double_bit/total")]
    if counts := [text for text in texts if text not in _UNSUPPORTED]:
        return Known(counts, origin).map(lambda texts: sum(map(int, texts)))
    return _field(gpu, "ecc_errors/volatile/total").map(int)


QUERY = Tool(
    COMMAND,
    parse_query,
    paste=InPaste(
        xml_roots=("nvidia_smi_log",),
        hints={r"NVIDIA-SMI \d": "of nvidia-smi, give the output of `-q`, `topo -m` or `nvlink -s`"},
    ),
    keep=without_processes,
)
ERRORS = Tool(
    "nvidia-smi",
    str,
    mark=r"Unable to determine the device handle|Failed to initialize NVML|NVML library version|NVIDIA-SMI has failed"
    r"|NVIDIA-SMI couldn't find libnvidia-ml|No devices were found",
    paste=InPaste(adds_up=True, only_marked=True, error_of=QUERY),
)
