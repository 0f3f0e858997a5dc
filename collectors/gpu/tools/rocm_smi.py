"""`rocm-smi`: plain, and --showbus, --showtopo, --showtoponuma, --shownodesbw and --showmetrics, as text or JSON."""

import json
import re
from collections.abc import Mapping

from hostcheck.collectors.fact import Known
from hostcheck.collectors.gpu.amd_records import AmdReading, XgmiPorts
from hostcheck.collectors.gpu.records import VendorGpu
from hostcheck.collectors.gpu.tools.amd_tables import peers_from, table_cells
from hostcheck.collectors.machine.pci import normal_address
from hostcheck.collectors.sources.tool import InPaste, Tool

_LINK_STATES = "xgmi_link_status (Up/Down)"
_CONCISE_ROW = r" *([0-9]{1,4})((?: +\S+){7,})"


def parse_rocm_smi(text: str) -> AmdReading:
    """Parse rocm-smi's text. Raises ValueError if it names no GPU."""
    cells = [(int(a[3:]), int(b[3:]), title, value) for a, b, title, value in table_cells(text, r"GPU[0-9]{1,4}")]
    fields: dict[int, dict[str, str]] = {number: {} for cell in cells for number in cell[:2]}
    for number, name, value in re.findall(r"GPU\[([0-9]{1,4})\]\s*: ([^:\n]+): (.*)", text):
        fields.setdefault(int(number), {})[name] = value
    version = re.search(r"Driver version: (\S+)", text)
    return AmdReading(_gpus(fields), peers_from(cells), _ports(fields), version and version[1])


def parse_rocm_smi_json(text: str) -> AmdReading:
    """Parse rocm-smi's JSON. Raises ValueError."""
    try:
        report, _ = json.JSONDecoder().raw_decode(text[text.index("{") :])
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    sections = {name: section for name, section in report.items() if isinstance(section, dict)}
    fields = {int(name[4:]): section for name, section in sections.items() if re.fullmatch(r"card[0-9]{1,4}", name)}
    system = sections.get("system", {})
    cells = [
        (int(pair[1]), int(pair[2]), name, str(value))
        for name, value in system.items()
        if (pair := re.search(r"between DRM devices ([0-9]{1,4}) and ([0-9]{1,4})", name))
    ]
    gpus = _gpus({number: {} for cell in cells for number in cell[:2]} | fields)
    return AmdReading(gpus, peers_from(cells), _ports(fields), str(system.get("Driver version", "")) or None)


def parse_concise(text: str) -> AmdReading:
    """Read the table of plain `rocm-smi`, whose columns vary between releases. Raises ValueError."""
    fields: dict[int, dict[str, str]] = {}
    for number, row in re.findall(rf"(?m)^{_CONCISE_ROW}", text.replace("\t", " ")):
        partition = re.search(r"NPS\d+, +\w+, +(\d+)", row)
        if not partition or partition[1] == "0":  # Each further partition of a GPU has a row too.
            fields[int(number)] = {}
    return AmdReading(_gpus(fields))


def _ports(fields: Mapping[int, Mapping[str, object]]) -> dict[int, XgmiPorts]:
    """Return each GPU's xGMI port states, which ROCm prints from 6.4 as `['1', '0', 'N/A']`.

    Its changelog says that 1 is up.
    """
    ports = {}
    for number, given in fields.items():
        states = re.findall(r"\b[01]\b", str(given.get(_LINK_STATES, "")))
        if states:
            ports[number] = XgmiPorts(up=states.count("1"), down=states.count("0"), tool=METRICS.command)
    return ports


def _gpus(fields: Mapping[int, Mapping[str, object]]) -> tuple[VendorGpu, ...]:
    if not fields:
        raise ValueError("the output of rocm-smi names no GPU")
    return tuple(_gpu(number, fields[number]) for number in sorted(fields))


def _gpu(number: int, fields: Mapping[str, object]) -> VendorGpu:
    given = {name.lower(): text for name, value in fields.items() if (text := str(value).strip()) != "N/A"}
    node = given.get("(topology) numa node", "")
    return VendorGpu(
        number,
        bdf=Known(given.get("pci bus", ""), "").map(normal_address).or_none(),
        model=given.get("card series"),
        uuid=given.get("unique id"),
        numa_node=int(node) if re.fullmatch(r"[0-9]{1,5}", node) else None,
        firmware=given.get("vbios version"),
    )


CONCISE = Tool(
    "rocm-smi",
    parse_concise,
    mark=r"=+ *Concise Info",
    paste=InPaste(once="=+ *Concise Info", body=r"\s*(?:\d+\s|=|GPU|Device|\(DID|Name|\[Model|0x|ERROR: )"),
)
BUS = Tool(
    "rocm-smi --showbus",
    parse_rocm_smi,
    mark=r"=+ *PCI Bus ID|GPU\[\d+\]\s*: PCI Bus:",
    paste=InPaste(
        once="=+ *PCI Bus ID",
        hints={"ROCm System Management": "of rocm-smi, give the output of `--showbus --showtopo`"},
    ),
)
TOPOLOGY = Tool(
    "rocm-smi --showtopo",
    parse_rocm_smi,
    mark=r"=+ *(?:Weight|Hops|Link Type) between two GPUs",
    paste=InPaste(once="=+ *Weight"),
)
NUMA = Tool(
    "rocm-smi --showtoponuma",
    parse_rocm_smi,
    mark=r"=+ *Numa Nodes|GPU\[\d+\]\s*: \(Topology\) Numa",
    paste=InPaste(once="=+ *Numa Nodes", ends=TOPOLOGY),
)
BANDWIDTH = Tool(
    "rocm-smi --shownodesbw", parse_rocm_smi, mark=r"=+ *Bandwidth *=", paste=InPaste(once="=+ *Bandwidth")
)
METRICS = Tool(
    "rocm-smi --showmetrics",
    parse_rocm_smi,
    mark=r"=+ *GPU Metrics|GPU\[\d+\]\s*: xgmi_link_status",
    paste=InPaste(once="=+ *GPU Metrics", body=r"GPU\[\d+\]|=+$"),
)
JSON = Tool("rocm-smi --json", parse_rocm_smi_json, paste=InPaste(json_mark=r'"card\d+"\s*:'))
