"""The tools whose text `--from` takes, and the lines that give each away."""

import re
from typing import NamedTuple


class Tool(NamedTuple):
    file: str  # its name in commands/; `{}` stands for the interface
    mark: str  # matches, from the start of a stripped line, only lines of this tool
    once: str = ""  # a line that each run prints once, so a second one begins another run
    checker: str = ""  # "<module of collectors.texts>.<parser>", which raises ValueError
    joins: bool = False  # runs on different devices add up to one output
    only_marked: bool = False  # any other line among its lines is someone's remark

    @property
    def title(self) -> str:
        return re.sub(r"(?<!mlnx)(?<!ibv)(?<!^show)_", " ", self.file).format("DEV")


_MATRIX_HEADING = r"GPU0\s.*(?:Affinity|NIC0|mlx\d)"
_ADDRESS = r"(?:[0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"
_ROCM = "gpu.tools.rocm_smi.parse_rocm_smi"
_COUNTER = r"(?:\[\d+\]: +)?[\w.-]+: *\d+$"

MATRIX = Tool(
    "nvidia-smi_topo_-m",
    rf"{_MATRIX_HEADING}|GPU\d+\s+(?:X\s+)?(?:NV\d+|PIX|PXB|PHB|NODE|SYS|SOC)\b",
    _MATRIX_HEADING,
    "gpu.tools.nvidia_matrix.parse_matrix",
)
NVIDIA_ERROR = Tool(
    "nvidia-smi_-q_-x.err",
    r"Unable to determine the device handle|Failed to initialize NVML|NVML library version|NVIDIA-SMI has failed"
    r"|No devices were found",
    joins=True,
    only_marked=True,
)
ROCM_TOPOLOGY = Tool("rocm-smi_--showtopo", r"=+ *(?:Weight|Hops|Link Type) between two GPUs", "=+ *Weight", _ROCM)
ROCM_NUMA = Tool("rocm-smi_--showtoponuma", r"=+ *Numa Nodes|GPU\[\d+\]\s*: \(Topology\) Numa", "=+ *Numa Nodes", _ROCM)
DCB_APP = Tool(
    "dcb_app_show_dev_{}",
    r"(?:dscp|default|ethtype|(?:stream-|dgram-)?port)-prio\s",
    "dscp-prio",
    "nic.tools.qos_tools.parse_dcb_app",
    only_marked=True,
)
PAUSE = Tool(
    "ethtool_-a_{}",
    r"Pause parameters for \S+:|Cannot get device pause settings|(?:Autonegotiate|[RT]X(?: negotiated)?):\s+o[nf]",
    "Pause parameters",
    only_marked=True,
)

TOOLS = (
    MATRIX,
    NVIDIA_ERROR,
    Tool(
        "nvidia-smi_nvlink_-s",
        r"GPU \d+: .*\(UUID: |Link \d+: [^:]+$|NVML: Unable to retrieve NVLink",
        checker="gpu.tools.nvidia_nvlink.parse_nvlinks",
        joins=True,
        only_marked=True,
    ),
    Tool("rocm-smi_--showbus", r"=+ *PCI Bus ID|GPU\[\d+\]\s*: PCI Bus:", "=+ *PCI Bus ID", _ROCM),
    ROCM_TOPOLOGY,
    ROCM_NUMA,
    Tool("rocm-smi_--shownodesbw", r"=+ *Bandwidth *=", "=+ *Bandwidth", _ROCM),
    Tool(
        "amd-smi_topology",
        r"(?:ACCESS|WEIGHT|HOPS|LINK TYPE|NUMA BW) TABLE:",
        "ACCESS TABLE",
        "gpu.tools.amd_smi.parse_topology",
    ),
    Tool(
        "amd-smi_xgmi",
        r"(?:LINK METRIC|(?:XGMI|GPU) LINK (?:PORT )?STATUS) TABLE:",
        "LINK METRIC",
        "gpu.tools.amd_smi.parse_xgmi",
    ),
    Tool("lspci_-vvv", _ADDRESS + r"\s+\w[^:]{2,80}:\s+\S", checker="machine.tools.lspci.parse_lspci", joins=True),
    Tool(
        "ibv_devinfo_-v",
        r"hca_id:\s|port:\s+\d+$|state:\s+PORT_|phys_state:\s+[A-Z]|GID\[ *\d+\]:",
        checker="nic.tools.rdma_tools.parse_ibv_devinfo",
        joins=True,
    ),
    Tool("ibstat", r"CA '\S+'", checker="nic.tools.rdma_tools.parse_ibstat", joins=True),
    Tool("rdma_res_show_qp", r"link\s+\S+\s+lqpn\s", checker="nic.tools.rdma_resources.parse_qp_text", joins=True),
    Tool(
        "rdma_link",
        r"(?:link|\d+/\d+:)\s+\S+/\d+:?\s.*\bstate\s",
        checker="nic.tools.rdma_tools.parse_rdma_link",
        joins=True,
    ),
    Tool(
        "show_gids",
        r"\S+\s+\d+\s+\d+\s+(?:[0-9a-f]{4}:){7}",
        checker="nic.tools.rdma_tools.parse_show_gids",
        joins=True,
    ),
    Tool("lldpctl_-f_keyvalue", r"lldp\.\S+=", checker="nic.tools.lldpctl.parse_lldp", joins=True),
    Tool(
        "mlnx_qos_-i_{}",
        r"DCBX mode:|Priority trust state:|PFC configuration:",
        "DCBX|Priority trust|PFC conf",
        "nic.tools.qos_tools.parse_mlnx_qos",
    ),
    Tool("dcb_pfc_show_dev_{}", r"pfc-cap\s|prio-pfc\s", "pfc-cap|prio-pfc", "nic.tools.qos_tools.parse_dcb_pfc"),
    DCB_APP,
    PAUSE,
    # ibv_devinfo has one line that looks like a counter.
    Tool("ethtool_-S_{}", rf"NIC statistics:|(?=(?!rx_pad_end)(?:\S+ |\w+_)?[rt]x_){_COUNTER}", "NIC statistics:"),
    Tool("dmesg", r"(?:<\d>)?\[ *\d{1,8}\.\d{6}\] |.{0,120}?\bNVRM: ", joins=True),
)
_MARKS = re.compile("|".join(f"({tool.mark})" for tool in TOOLS))
_NAMES_INTERFACE = re.compile(
    r"\b(?:(mlnx_qos)\b.{0,80}?\s(?:-i\s*|--interface[= ])|dcb(?:\s+-\w+)*\s+(pfc|app)\s+show\s+dev\s+"
    r"|ethtool\s+(-S|--statistics|-a|--show-pause)\s+)(\w[\w.-]*(?<!\.))"
)
_FILES = {"mlnx_qos": "mlnx_qos_-i_{}", "pfc": "dcb_pfc_show_dev_{}", "app": DCB_APP.file}
_FILES |= {"-S": "ethtool_-S_{}", "--statistics": "ethtool_-S_{}", "-a": PAUSE.file, "--show-pause": PAUSE.file}


def tool_of(line: str) -> Tool | None:
    match = _MARKS.match(line.strip()[:500])
    return TOOLS[match.lastindex - 1] if match and match.lastindex else None


def interfaces_named(line: str) -> dict[str, str]:
    """The interface that a command line asks about, by the tool's file."""
    return {_FILES["".join(words)]: interface for *words, interface in _NAMES_INTERFACE.findall(line[:500])}
