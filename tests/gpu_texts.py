"""What NVIDIA's and AMD's drivers and tools print, made to order."""

from hypothesis import strategies as st

from hostcheck.collectors.sources.capture import Capture
from hostcheck.collectors.sources.trees import MemoryTree

QUERY, NVLINKS, MATRIX = "/commands/nvidia-smi_-q_-x", "/commands/nvidia-smi_nvlink_-s", "/commands/nvidia-smi_topo_-m"
KFD = "/sys/class/kfd/kfd/topology/nodes"
H100 = "NVIDIA H100 80GB HBM3"


def capture(files, kind=Capture):
    tree = MemoryTree()
    for path, text in files.items():
        tree.add_file(path, str(text).encode())
    return kind(tree, "test")


def address(number):
    return f"0000:{0x1A + 0x10 * number:02x}:00.0"


def damaged(text):
    """A strategy: the text with a stretch cut out or overwritten."""
    places = st.integers(0, len(text))
    filler = st.text('0123456789 \t\n:-.,X[]{}<>/"²GPUNV', max_size=8) | st.text(max_size=4)
    return st.builds(
        lambda at, size, new: text[:at] + new + text[at + size :], places, st.integers(0, 9) | places, filler
    )


def element(tag, content):
    if isinstance(content, dict):
        content = "".join(element(*item) for item in content.items())
    return f"<{tag}>{content}</{tag}>\n"


def query_xml(*gpus):
    """`nvidia-smi -q -x`. Each GPU is a dict of the elements that differ from a healthy H100's."""
    parts = []
    for number, changes in enumerate(gpus):
        link = {
            "pcie_gen": {"max_link_gen": 5, "current_link_gen": 4},
            "link_widths": {"max_link_width": "16x", "current_link_width": "8x"},
        }
        healthy = {
            "product_name": H100,
            "uuid": f"GPU-{number:08x}",
            "minor_number": len(gpus) - 1 - number,
            "pci": {"pci_gpu_link_info": link},
            "performance_state": "P0",
            "fabric": {"state": "Completed", "status": "Success"},
            "ecc_errors": {"volatile": {"dram_correctable": 7, "dram_uncorrectable": 0}},
            "remapped_rows": {"remapped_row_pending": "No", "remapped_row_failure": "No"},
        }
        body = "".join(element(*item) for item in (healthy | changes).items())
        parts.append(f'<gpu id="0000{address(number).upper()}">\n{body}</gpu>\n')
    prolog = '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">\n'
    return prolog + element("nvidia_smi_log", element("driver_version", "570.1.2") + "".join(parts))


def nvlink_status(active, model=H100, links=18, first=0):
    """`nvidia-smi nvlink -s`, from each GPU's number of active links."""
    lines = []
    for number, count in enumerate(active, first):
        lines.append(f"GPU {number}: {model} (UUID: GPU-{number:08x})")
        if count == 0:
            lines.append("NVML: Unable to retrieve NVLink information as all links are inActive")
        else:
            lines += [f"\t Link {link}: {'25 GB/s' if link < count else '<inactive>'}" for link in range(links)]
    return "\n".join(lines) + "\n"


def topo_matrix(gpus, nvlinks=lambda a, b: 0, nics=(), affinity="0-7,16-23\t1\t\tN/A"):
    """`nvidia-smi topo -m`. GPU n shares a switch with NIC n."""
    names = [f"GPU{number}" for number in range(gpus)] + [f"NIC{number}" for number in range(len(nics))]

    def cell(a, b):
        if a == b:
            return " X "
        if max(a, b) < gpus and (count := nvlinks(min(a, b), max(a, b))):
            return f"NV{count}"
        return "PIX" if min(a, b) < gpus == abs(a - b) else "SYS"

    lines = ["\t\x1b[4m" + "\t".join([*names, "CPU Affinity", "NUMA Affinity", "GPU NUMA ID"]) + "\x1b[0m"]
    for a, name in enumerate(names):
        lines.append("\t".join([name, *(cell(a, b) for b in range(len(names))), affinity if a < gpus else ""]))
    return "\n".join([*lines, "", "NIC Legend:", "", *(f"  NIC{n}: {name}" for n, name in enumerate(nics)), ""])


def amd_table(title, names, cell):
    rows = ["  ".join([name, *(str(cell(a, b)) for b in range(len(names)))]) for a, name in enumerate(names)]
    return "\n".join([title, "      " + "  ".join(names), *rows, "", ""])


def showtopo(gpus, weight=lambda a, b: 15):
    """`rocm-smi --showtopo`. A weight of 40 is a way over PCIe."""
    names = [f"GPU{number}" for number in range(gpus)]
    return (
        amd_table("=== Weight between two GPUs ===", names, lambda a, b: 0 if a == b else weight(a, b))
        + amd_table("=== Hops between two GPUs ===", names, lambda a, b: int(a != b))
        + amd_table(
            "=== Link Type between two GPUs ===",
            names,
            lambda a, b: 0 if a == b else "PCIE" if weight(a, b) == 40 else "XGMI",
        )
        + "=== Numa Nodes ===\n"
        + "".join(f"GPU[{number}]\t\t: (Topology) Numa Node: {number // 2}\n" for number in range(gpus))
    )


def showbus(addresses):
    return "".join(f"GPU[{number}]\t\t: PCI Bus: {bdf.upper()}\n" for number, bdf in enumerate(addresses))


def amd_smi_xgmi(rates, states=()):
    """`amd-smi xgmi`, from each GPU's link rate and, if given, its ports' states."""
    addresses = [address(number) for number in range(len(rates))]
    lines = ["LINK METRIC TABLE:", "     bdf  bit_rate max_bandwidth link_type " + " ".join(addresses)]
    for number, rate in enumerate(rates):
        cells = "  ".join("N/A" if other == number else "0 KB" for other in range(len(rates)))
        lines += [f"GPU{number}  {address(number)} 32 Gb/s  {rate} Gb/s  XGMI", f" Read  {cells}", f" Write  {cells}"]
    lines += [f"GPU{number}  {address(number)}  {' '.join(row)}" for number, row in enumerate(states)]
    return "\n".join(lines) + "\n"


def kfd_files(order, bandwidth=lambda a, b: 64000, partitions=1):
    """KFD's nodes: two CPUs, then the GPUs numbered in `order`. A bandwidth of None is no xGMI link."""
    files = {f"{KFD}/{cpu}/properties": "cpu_cores_count 48\nsimd_count 0\n" for cpu in (0, 1)}
    nodes = list(enumerate(((gpu, part) for gpu in order for part in range(partitions)), 2))
    for node, (gpu, part) in nodes:
        location = int(address(gpu)[5:7], 16) << 8 | part
        files[f"{KFD}/{node}/properties"] = (
            f"cpu_cores_count 0\nsimd_count 304\nlocation_id {location}\ndomain 0\n"
            f"drm_render_minor {126 + node}\nunique_id {gpu + 1}\n"
        )
        links = [f"type 2\nnode_to {gpu % 2}\nweight 20\n"] + [
            f"type 11\nnode_to {other}\nweight 15\nmax_bandwidth {bandwidth(gpu, peer)}\n"
            for other, (peer, _) in nodes
            if other != node and bandwidth(gpu, peer) is not None
        ]
        files |= {f"{KFD}/{node}/io_links/{index}/properties": link for index, link in enumerate(links)}
    return files


def xid_line(code, gpu=0, uptime=500.0, detail="pid=71, name=secret-job, Ch 00000008"):
    return f"[{uptime:12.6f}] NVRM: Xid (PCI:{address(gpu)[:-2]}): {code}, {detail}\n"
