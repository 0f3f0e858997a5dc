"""`amd-smi topology`, as text or JSON, and `amd-smi xgmi`."""

import json
import re

from hostcheck.collectors.fact import BAD_JSON
from hostcheck.collectors.gpu.amd_records import AmdReading, Peer, XgmiPorts
from hostcheck.collectors.gpu.records import VendorGpu
from hostcheck.collectors.gpu.tools.amd_tables import peers_from, table_cells
from hostcheck.collectors.machine.pci import normal_address
from hostcheck.collectors.sources.tool import InPaste, Tool

_ADDRESS = r"(?:[0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]"


def parse_topology(text: str) -> AmdReading:
    """Parse the tables of `amd-smi topology`. Raises ValueError if the text has none."""
    cells = list(table_cells(text, _ADDRESS))
    columns = dict.fromkeys(column for _, column, _, _ in cells)
    numbers = {name: number for number, name in enumerate(columns)}
    peers = peers_from((numbers[a], numbers[b], title, value) for a, b, title, value in cells if a in numbers)
    return AmdReading(_gpus({number: name for name, number in numbers.items()}), peers)


def parse_topology_json(text: str) -> AmdReading:
    """Parse the JSON of `amd-smi topology`. Raises ValueError if it is damaged."""
    try:
        listed, _ = json.JSONDecoder().raw_decode(text[re.search(r"\[\s*\{", text).start() :])  # type: ignore[union-attr]
        links = [(int(gpu["gpu"]), link) for gpu in listed for link in gpu.get("links", ())]
        linked = [link for _, link in links]
        addresses = {int(gpu["gpu"]): gpu["bdf"] for gpu in (*linked, *listed)}
        cells = [(number, int(link["gpu"]), name, str(link[name])) for number, link in links for name in link]
        return AmdReading(_gpus(addresses), peers_from(cells))
    except (*BAD_JSON, RecursionError) as error:
        raise ValueError(f"the JSON of amd-smi topology is damaged or cut short: {error}") from None


def parse_xgmi(text: str) -> AmdReading:
    """Parse the link metric table, and the table of port states if it is there. Raises ValueError if neither is."""
    header = next((line for line in text.splitlines() if "link_type" in line), "")
    addresses = dict(enumerate(re.findall(_ADDRESS, header)))
    ports: dict[int, XgmiPorts] = {}
    peers = {}
    for digits, address, rest, traffic in re.findall(rf"GPU([0-9]{{1,4}})\s+({_ADDRESS})(.*)(?:\s+Read(.*))?", text):
        number, states = int(digits), rest.split()
        addresses[number] = address
        known = ports.get(number, XgmiPorts())
        if rates := re.search(r"Gb/s\s+([0-9]{1,6}) Gb/s", rest):
            ports[number] = known._replace(gbps=float(rates[1]))
        elif {"U", "D"} & set(states):
            ports[number] = known._replace(up=states.count("U"), down=states.count("D"))
        # A link that has carried nothing shows 0 KB.
        for other, amount in enumerate(re.findall(r"N/A|SELF|\b[KMGTP]?B\b", traffic)):
            if amount.endswith("B") and other != number:
                peers[number, other] = peers[other, number] = Peer(is_xgmi=True)
    return AmdReading(_gpus(addresses), peers, ports)


def _gpus(addresses: dict[int, str]) -> tuple[VendorGpu, ...]:
    if not addresses:
        raise ValueError("the output of amd-smi names no GPU")
    return tuple(VendorGpu(number, normal_address(addresses[number])) for number in sorted(addresses))


TOPOLOGY = Tool(
    "amd-smi topology",
    parse_topology,
    mark=r"(?:ACCESS|WEIGHT|HOPS|LINK TYPE|NUMA BW) TABLE:",
    paste=InPaste(once="ACCESS TABLE"),
)
TOPOLOGY_JSON = Tool(
    "amd-smi topology --json",
    parse_topology_json,
    paste=InPaste(json_mark=r'"links"\s*:(?:[^]]{0,400}"bdf"\s*:|\s*\[\s*$)'),
)
XGMI = Tool(
    "amd-smi xgmi",
    parse_xgmi,
    mark=r"(?:LINK METRIC|(?:XGMI|GPU) LINK (?:PORT )?STATUS) TABLE:",
    paste=InPaste(once="LINK METRIC"),
)
