"""Plain `nvidia-smi -q`, turned into the XML of `-q -x`, so that one parser reads both.

GPU 00000000:07:00.0
    Product Name                          : NVIDIA A10
    Remapped Rows
        Pending                           : Yes

An element is named as its label in lower case, with `_` between the words, but for those in the tables below.
"""

import re
from typing import TYPE_CHECKING

from hostcheck.collectors.gpu.tools.nvidia_query import QUERY
from hostcheck.collectors.names import counted
from hostcheck.collectors.sources.tool import InPaste, Tool

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_BANNER = r"=+ ?NVSMI LOG ?=+"
_GPU = r"GPU ([0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7])"
_FIELD = r"([A-Za-z][^:]{0,80}?)(?:\s+:|:(?=\s|$))\s*(.*)"
_HEADING = r"[A-Za-z][\w ./()-]{0,60}"
_PROCESS = r"(?m)^[ \t]*Process ID[ \t]*:.*(?:\n(?![ \t]*Process ID).*){0,80}?\n[ \t]*Used GPU Memory.*"
_DEEPEST = 8
_COUNTERS = "clocks_event_reasons_counters"

_TAGS = {
    "gpu_uuid": "uuid",
    "gpu_c2c_mode": "c2c_mode",
    "gpu_link_info": "pci_gpu_link_info",
    "pcie_generation": "pcie_gen",
    "link_width": "link_widths",
    "bus_id": "pci_bus_id",
    "device_id": "pci_device_id",
    "sub_system_id": "pci_sub_system_id",
    "replays_since_reset": "replay_counter",
    "replay_number_rollovers": "replay_rollover_counter",
    "idle": "gpu_idle",
    "display_clock_setting": "display_clocks_setting",
    "sram_uncorrectable_sec_ded": "sram_uncorrectable_secded",
    "pending_page_blacklist": "pending_blacklist",
    "remapping_failure_occurred": "failure",
    "correctable_error": "corr",
    "uncorrectable_error": "unc",
    "gpu_current_temp": "gpu_temp",
    "memory_current_temp": "memory_temp",
    "gpu_t_limit_temp": "gpu_temp_tlimit",
    "gpu_shutdown_temp": "gpu_temp_max_threshold",
    "gpu_slowdown_temp": "gpu_temp_slow_threshold",
    "gpu_max_operating_temp": "gpu_temp_max_gpu_threshold",
    "instantaneous_power_draw": "instant_power_draw",
    "cliqueid": "cliqueId",
    "clusteruuid": "clusterUuid",
}
_TAGS_WITHIN = {
    "mig_mode": "{}_mig",
    "ecc_mode": "{}_ecc",
    "pcie_gen": "{}_link_gen",
    "link_widths": "{}_link_width",
    "remapped_rows": "remapped_row_{}",
    "clocks_event_reasons": "clocks_event_reason_{}",
    "clocks_throttle_reasons": "clocks_throttle_reason_{}",
    _COUNTERS: _COUNTERS + "_{}",
}
_WHOLE_TAGS = {
    (_COUNTERS, "sw_power_capping"): f"{_COUNTERS}_sw_power_cap",
    (_COUNTERS, "sw_thermal_slowdown"): f"{_COUNTERS}_sw_therm_slowdown",
    (_COUNTERS, "hw_thermal_slowdown"): f"{_COUNTERS}_hw_therm_slowdown",
    (_COUNTERS, "hw_power_braking"): f"{_COUNTERS}_hw_power_brake",
    ("retired_pages", "pending"): "pending_retirement",
    ("pcie_gen", "device_max"): "max_device_link_gen",
    ("pcie_gen", "host_max"): "max_host_link_gen",
}
# These fields identify the unit, and no rule reads them.
_PRIVATE = ("serial_number", "chassis_serial_number", "gpu_pdi", "gpu_fabric_guid")

# For a text that has lost its indentation: the depth of what does not simply belong to the heading above it.
_HEADING_DEPTHS = {
    **dict.fromkeys(("gpu_link_info", "bridge_chip", "volatile", "aggregate", "health"), 2),
    **dict.fromkeys(("aggregate_uncorrectable_sram_sources", "bank_remap_availability_histogram"), 2),
    **dict.fromkeys(("pcie_generation", "link_width", "single_bit", "double_bit"), 3),
}
_FIELD_DEPTHS = {
    **dict.fromkeys(("gpu_uuid", "minor_number", "vbios_version", "gpu_c2c_mode", "gpu_recovery_action"), 1),
    **dict.fromkeys(("accounting_mode", "gsp_firmware_version", "performance_state", "compute_mode", "processes"), 1),
    **dict.fromkeys(("channel_repair_pending", "tpc_repair_pending", "unrepairable_memory"), 2),
    **dict.fromkeys(("replays_since_reset", "replay_number_rollovers"), 2),
}

# In the XML, a missing field means that the GPU lacks the feature. In a partial text, it was only not asked for.
_NOT_SHOWN = "not shown"
_NEEDED = {
    ("ecc_errors",): "ecc_errors/volatile/dram_uncorrectable",
    ("remapped_rows",): "remapped_rows/remapped_row_failure",
    ("retired_pages",): "retired_pages/pending_retirement",
    ("clocks_event_reasons", "clocks_throttle_reasons"): "clocks_event_reasons/clocks_event_reason_hw_slowdown",
}


def as_xml(text: str) -> str:
    """Convert the text to XML. Raises ValueError with the cause."""
    from xml.etree.ElementTree import SubElement, indent, tostring

    log = _parse(text)
    for gpu in _partly_shown(log):
        for sections, path in _NEEDED.items():
            if all(gpu.find(section) is None for section in sections):
                element = gpu
                for tag in path.split("/"):
                    element = SubElement(element, tag)
                element.text = _NOT_SHOWN
    indent(log)
    return tostring(log, "unicode") + "\n"


def _parse(text: str) -> "Element":
    from xml.etree.ElementTree import Element

    head, *parts = re.split(rf"(?m)^([ \t]*){_GPU}[ \t]*$", re.sub(_PROCESS, "", text))
    log = Element("nvidia_smi_log")
    _add_lines(log, [line.strip() for line in head.split("\n") if re.fullmatch(_FIELD, line.strip())], None)
    gpus: dict[str, Element] = {}
    for margin, address, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        # Only process names, which anyone may choose, and the next run's first lines come after these.
        lines = re.split(rf"(?m)^[ \t]*(?:{_BANNER}|Processes[ \t]*$)", body)[0].expandtabs().split("\n")
        found = Element("gpu", id=address.upper())
        is_indented = any(_indent(line) > len(margin.expandtabs()) for line in lines if line.strip())
        _add_lines(found, lines, len(margin.expandtabs()) if is_indented else None)
        if (gpu := gpus.setdefault(address.upper(), found)) is not found:
            if {each.tag for each in gpu} & {each.tag for each in found}:
                raise ValueError(f"GPU {address} is listed twice. Give one run's output at a time")
            gpu.extend(found)
    if not any(len(gpu) for gpu in gpus.values()):
        raise ValueError("it shows no GPU")
    log.extend(gpus.values())
    if len(gpus) > (_attached(log) or len(gpus)):
        raise ValueError(f"it lists {len(gpus)} GPUs, and says that {_attached(log)} are attached")
    return log


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _add_lines(top: "Element", lines: list[str], margin: int | None) -> None:
    """Add the lines to `top` as elements.

    `margin` is the indentation of `top` itself, or None if the lines have lost theirs.
    """
    from xml.etree.ElementTree import SubElement

    sections = [(-1, top)]
    for line in lines:
        field = re.fullmatch(_FIELD, line.strip())
        if not field and not re.fullmatch(_HEADING, line.strip()):
            continue
        name = re.sub(r"[^a-z0-9]+", "_", (field[1] if field else line).strip().lower()).strip("_")
        if margin is None:
            depth = _FIELD_DEPTHS.get(name, _DEEPEST) if field else _HEADING_DEPTHS.get(name, 1)
        elif (depth := _indent(line)) <= margin:
            continue
        while sections[-1][0] >= depth:
            sections.pop()
        parent = sections[-1][1]
        if name in _PRIVATE:
            continue
        element = SubElement(parent, _tag(parent.tag, name))
        if field:
            element.text = "".join(filter(str.isprintable, field[2]))
        elif len(sections) < _DEEPEST:
            sections.append((depth, element))


def _tag(parent: str, name: str) -> str:
    return _WHOLE_TAGS.get((parent, name)) or _TAGS_WITHIN.get(parent, "{}").format(_TAGS.get(name, name))


def _attached(log: "Element") -> int:
    count = log.findtext("attached_gpus", "")
    return int(count) if re.fullmatch(r"[0-9]{1,4}", count) else 0


def _partly_shown(log: "Element") -> list["Element"]:
    """Return the GPUs of which some sections are missing.

    The whole output of every driver begins with a GPU's name, and has its clock policy near the end.
    """
    return [gpu for gpu in log.findall("gpu") if None in (gpu.find("product_name"), gpu.find("clock_policy"))]


def _omissions(text: str) -> list[str]:
    log = _parse(text)
    listed, said = len(log.findall("gpu")), []
    if listed < _attached(log):
        said.append(f"it shows {listed} of {_attached(log)} GPUs")
    if partly := len(_partly_shown(log)):
        said.append(f"it shows only some of the sections of {counted(partly, 'GPU')}")
    return said


QUERY_TEXT = Tool(
    "nvidia-smi -q",
    as_xml,
    mark=_BANNER + "|" + _GPU.replace("(", "(?:") + "$",
    paste=InPaste(
        adds_up=True,
        body=r"\s|[A-Z][^:]{0,80}\s:(?:\s|$)",
        strangers_text=_PROCESS,
        stands_for=QUERY,
        omissions=_omissions,
    ),
    keep=lambda text: re.sub(r"(?m)^.*(?:Serial Number|GPU PDI|Fabric GUID) .*\n", "", re.sub(_PROCESS, "", text)),
    sos=("nvidia/nvidia-smi_-q",),
)
