"""Builds fake servers as captures, so that a test reads as a sentence:

server = gpu_server()
server.nics[5].pfc = ()
assert check(server).alarms == {"pfc-disabled"}
"""

import ipaddress
import json
import struct
from dataclasses import dataclass, field
from pathlib import Path

from hostcheck.collectors.sources.capture import Capture
from hostcheck.collectors.sources.trees import MemoryTree

LIBRARIES = "/usr/lib/x86_64-linux-gnu"
PORT_COUNTERS = (
    *("link_downed", "link_error_recovery", "symbol_error", "port_rcv_errors", "local_link_integrity_errors"),
    *("excessive_buffer_overrun_errors", "port_xmit_discards", "port_rcv_data", "port_xmit_data"),
    *("port_rcv_packets", "port_xmit_packets"),
)
HARDWARE_COUNTERS = (
    *("np_ecn_marked_roce_packets", "np_cnp_sent", "rp_cnp_handled", "rp_cnp_ignored", "out_of_sequence"),
    *("packet_seq_err", "local_ack_timeout_err", "roce_slow_restart", "req_transport_retries_exceeded"),
)
AER_FILES = {"correctable": ("BadTLP", "COR"), "nonfatal": ("CmpltTO", "NONFATAL"), "fatal": ("DLP", "FATAL")}


@dataclass
class Device:
    bdf: str
    folder: str  # under /sys/devices
    class_id: int
    vendor: int
    device: int
    node: int
    driver: str | None = "pcieport"
    link: tuple = (32, 16)
    max_link: tuple = (32, 16)
    acs: int = 0
    ats: bool = False
    payload: int = 256
    iommu: str = "identity"
    aer: dict = field(default_factory=dict)

    def config(self):
        space = bytearray(4096)
        struct.pack_into("<HH", space, 0, self.vendor, self.device)
        space[0x34], space[0x40] = 0x40, 0x10
        struct.pack_into("<H", space, 0x48, (self.payload // 128).bit_length() - 1 << 5)
        struct.pack_into("<IHH", space, 0x100, 0x148 << 20 | 0x000D, 0x7F, self.acs)
        struct.pack_into("<IHH", space, 0x148, 0x000F, 0, 0x8000 * self.ats)
        return bytes(space)


@dataclass
class Gpu:
    pci: Device
    port: Device  # the one above it
    state: str = "P0"
    vbios: str = "96.00.99.00.01"


@dataclass
class Nic:
    name: str
    netdev: str
    pci: Device
    port: Device
    address: str | None
    link_layer: str = "Ethernet"
    gbps: int = 400
    state: str = "ACTIVE"
    firmware: str = "28.39.1002"
    mtu: int = 9000
    trust: str = "dscp"
    pfc: tuple = (3,)
    pause: bool = False
    ecn: tuple | None = tuple(range(8))  # None: an inbox driver, which does not show it
    forced_class: int | None = None
    arp_ignore: int = 0
    switch: str | None = None
    counters: dict = field(default_factory=dict)  # by raw name; the others are 0


class Server:
    """Change its fields, or put a path into `files` (None removes it and all below it) or `links`."""

    def __init__(self, hostname="gpu-01", sockets=2):
        self.hostname, self.sockets = hostname, sockets
        self.uptime, self.boot_id, self.kernel, self.is_guest = 86400.0, "boot-1", "6.8.0-60-generic", False
        self.devices, self.gpus, self.nics, self.queue_pairs = [], [], [], []
        self.memory_gib = [1024] * sockets
        self.nccl_conf = {}
        self.kernel_log = []  # lines, as dmesg prints them
        self.has_tool_texts = False  # QoS, counters and addresses as tools print them, not as the kernel answers
        self.files, self.links = {}, {}
        self._buses = 0

    def root_port(self, node=0):
        """A root port under a host bridge of its own."""
        bus = self._next_bus()
        return self._add(f"{bus}:01.0", f"/sys/devices/pci{bus}", 0x0604, 0x8086, 0x352A, node)

    def switch(self, node=0, below=None):
        """A PCIe switch; returns its upstream port."""
        return self._plug(below or self.root_port(node), 0x0604, 0x1000, 0xC030)[0]

    def add_gpu(self, below, vendor=0x10DE, class_id=0x0302, driver="nvidia"):
        """Under a switch or a root port."""
        self.gpus.append(Gpu(*self._plug(below, class_id, vendor, 0x2330, driver)))
        return self.gpus[-1]

    def add_nic(self, below, model=0x1021, **settings):
        number = len(self.nics)
        pci, port = self._plug(below, 0x0200, 0x15B3, model, "mlx5_core")
        address = f"198.18.{number}.10/24"
        defaults = {"name": f"mlx5_{number}", "netdev": f"rail{number}", "address": address, "switch": f"leaf-{number}"}
        self.nics.append(Nic(pci=pci, port=port, **defaults | settings))
        return self.nics[-1]

    def remove(self, part):
        (self.gpus if isinstance(part, Gpu) else self.nics).remove(part)
        self.devices.remove(part.pci)

    def add_process(
        self,
        pid,
        name="python3",
        env=None,
        memlock="unlimited",
        cpus=None,
        age=3600,
        opens=(),
        maps=(),
        parent=1,
        uid=None,
    ):
        folder = f"/proc/{pid}"
        if uid is None:  # a daemon is root's
            uid = 1000 if maps or pid == "self" else 0
        started = int((self.uptime - age) * 100)
        self.files |= {
            f"{folder}/comm": f"{name}\n",
            f"{folder}/environ": "".join(f"{key}={value}\0" for key, value in (env or {}).items()),
            f"{folder}/limits": f"Max locked memory         {memlock}  {memlock}  bytes\n",
            f"{folder}/status": f"Uid:\t{uid}\nCapEff:\t0\nCpus_allowed_list:\t{cpus or f'0-{self.sockets * 8 - 1}'}\n",
            f"{folder}/stat": f"{pid} ({name}) S {parent} {'0 ' * 17}{started} 0\n",
            f"{folder}/maps": "".join(f"7f00-7f10 r-xp 0 09:00 1    {path}\n" for path in maps),
            f"{folder}/task/{pid}/comm": name,
            f"{folder}/net/tcp": f"0: 0A0200C0:9C41 0B0200C0:C351 01 0 0 0 1000 0 7{pid} 1\n",
        }
        self.links |= {f"{folder}/fd/{number}": target for number, target in enumerate([f"socket:[7{pid}]", *opens])}
        self.links |= {f"{folder}/root": "/", f"{folder}/ns/mnt": "mnt:[1]", f"{folder}/ns/net": "net:[1]"}

    def add_job(self, hosts=2, env=None, uses_rdma=True, **process):
        """One torchrun rank per GPU, with pids 5000, 5100 and so on."""
        for rank in range(len(self.gpus)):
            pid, sizes = 5000 + 100 * rank, {"WORLD_SIZE": hosts * len(self.gpus), "LOCAL_WORLD_SIZE": len(self.gpus)}
            variables = {"RANK": rank, "LOCAL_RANK": rank, **sizes, **(env or {})}
            maps = ["/opt/libnccl.so.2", *[f"/dev/shm/nccl-{pid}Qx (deleted)"] * (hosts > 1)]
            self.add_process(pid, env=variables, opens=[f"/dev/nvidia{rank}"], maps=maps, **process)
            moved = 6 * 10**10 if hosts > 1 and not uses_rdma else 40_000
            ends = f"192.0.2.10:{40001 + rank} 192.0.2.11:{50001 + rank}"
            row = f"ESTAB 0 0 {ends} ino:7{pid}\n\t cubic bytes_acked:{moved}\n"
            self.files["/commands/ss_-Htine"] = self.files.get("/commands/ss_-Htine", "") + row
            self.files[f"/proc/{pid}/task/{pid + 50}/comm"] = "proxy"
            if uses_rdma:
                self.queue_pairs.append({"ifname": self.nics[0].name, "type": "RC", "state": "RTS", "pid": pid + 50})

    def tree(self):
        files, links = _Writer(self).write()
        files |= self.files
        removed = tuple(f"{path}/" for path, content in files.items() if content is None)
        tree = MemoryTree()
        for path, content in files.items():
            if not f"{path}/".startswith(removed):
                tree.add_file(path, content if isinstance(content, bytes) else str(content).encode())
        for path, target in (links | self.links).items():
            if not f"{path}/".startswith(removed):
                tree.add_link(path, target)
        return tree

    def capture(self):
        return Capture(self.tree(), self.hostname)

    def write(self, folder):
        """As a capture folder, with relative links so that other tools can read it too. Returns its path."""
        tree = self.tree()
        for path in tree.folders:
            Path(f"{folder}{path}").mkdir(parents=True, exist_ok=True)
        for path, content in tree.files.items():
            Path(f"{folder}{path}").write_bytes(content)
        for path, target in tree.links.items():
            is_inside = target.startswith("/sys/") or target == "/"
            Path(f"{folder}{path}").symlink_to("../" * (path.count("/") - 1) + target[1:] if is_inside else target)
        return str(folder)

    def _next_bus(self):
        self._buses += 1
        return f"{self._buses >> 8:04x}:{self._buses & 0xFF:02x}"

    def _add(self, bdf, parent, class_id, vendor, device, node, driver="pcieport"):
        self.devices.append(Device(bdf, f"{parent}/{bdf}", class_id, vendor, device, node, driver))
        return self.devices[-1]

    def _plug(self, below, class_id, vendor, device, driver="pcieport"):
        port = below
        if below.vendor == 0x1000:
            port = self._add(f"{self._next_bus()}:00.0", below.folder, 0x0604, 0x1000, 0xC030, below.node)
        return self._add(f"{self._next_bus()}:00.0", port.folder, class_id, vendor, device, below.node, driver), port


def gpu_server(gpus=8, hostname="gpu-01", **nic):
    """A healthy server: each GPU shares a switch with its own rail, half of them on each socket."""
    server = Server(hostname)
    for number in range(gpus):
        switch = server.switch(node=number * 2 // gpus)
        server.add_gpu(switch)
        server.add_nic(switch, **nic)
    server.nccl_conf = {"NCCL_IB_TC": 106}
    return server


class _Writer:
    def __init__(self, server):
        self.server, self.files, self.links = server, {}, {}

    def write(self):
        self._system()
        for device in self.server.devices:
            self._device(device)
        for number, nic in enumerate(self.server.nics):
            self._rdma(number, nic)
            self._netdev(number, nic)
        if any(gpu.pci.vendor == 0x10DE for gpu in self.server.gpus):
            self._nvidia()
        return self.files, self.links

    def _put(self, folder, **files):
        self.files |= {f"{folder}/{name}": f"{value}\n" for name, value in files.items()}

    def _answer(self, **answers):
        self.files |= {f"/queries/{name}.json": json.dumps(answer) for name, answer in answers.items()}

    def _system(self):
        server, own = self.server, Server(sockets=self.server.sockets)
        own.add_process("self", "hostcheck")
        own.add_process(1, "systemd")
        self.files |= own.files
        self.links |= own.links
        addresses = [("lo", "127.0.0.1/8"), ("eno1", "192.0.2.10/24")]
        addresses += [(nic.netdev, nic.address) for nic in server.nics if nic.address]
        self.files |= {
            "/capture.json": json.dumps({"format": 1, "hostname": server.hostname, "complete": True}),
            "/proc/uptime": f"{server.uptime:.2f} 0\n",
            "/proc/stat": "btime 1790000000\n",
            "/proc/cmdline": "ro iommu=pt\n",
            "/proc/cpuinfo": f"flags\t: fpu avx2{' hypervisor' * server.is_guest}\n",
            "/proc/sys/kernel/random/boot_id": server.boot_id,
            "/proc/sys/kernel/osrelease": server.kernel,
            "/etc/nccl.conf": "".join(f"{name}={value}\n" for name, value in server.nccl_conf.items()),
            f"{LIBRARIES}/libibverbs.so.1": "",
            f"{LIBRARIES}/libibverbs/libmlx5-rdmav34.so": "",
            "/commands/lldpctl_-f_keyvalue": "".join(
                f"lldp.{nic.netdev}.chassis.name={nic.switch}\nlldp.{nic.netdev}.port.ifname=swp1\n"
                for nic in server.nics
                if nic.switch
            ),
        }
        if server.has_tool_texts:
            self.files |= {
                "/commands/dmesg": "".join(f"{line}\n" for line in server.kernel_log),
                "/commands/rdma_-j_res_show_qp": json.dumps(server.queue_pairs),
                "/commands/ip_-o_addr": "".join(f"{n}: {a} inet {b}\n" for n, (a, b) in enumerate(addresses, 1)),
            }
        else:
            interfaces = [{"name": name, "addresses": [address], "running": True} for name, address in addresses]
            self._answer(kmsg=server.kernel_log, queue_pairs=server.queue_pairs, addresses=interfaces)
        self._put("/sys/class/dmi/id", product_name="Example 8U", bios_version="1.4")
        self._put("/proc/sys/net/ipv4/conf/all", arp_ignore=0, arp_filter=0)
        for node in range(server.sockets):
            memory = f"Node {node} MemTotal: {server.memory_gib[node] << 20} kB"
            self._put(f"/sys/devices/system/node/node{node}", cpulist=f"{node * 8}-{node * 8 + 7}", meminfo=memory)
            for cpu in range(node * 8, node * 8 + 8):
                folder = f"/sys/devices/system/cpu/cpu{cpu}/topology"
                self._put(folder, physical_package_id=node, thread_siblings_list=f"{cpu & ~1}-{cpu | 1}")

    def _device(self, device):
        folder = device.folder
        self.links[f"/sys/bus/pci/devices/{device.bdf}"] = folder
        if device.driver:
            self.links[f"{folder}/driver"] = f"/sys/bus/pci/drivers/{device.driver}"
        self._put(folder, vendor=f"{device.vendor:#06x}", device=f"{device.device:#06x}", numa_node=device.node)
        self._put(folder, **{"class": f"{device.class_id << 8:#08x}", "iommu_group/type": device.iommu})
        for kind, (speed, width) in (("current", device.link), ("max", device.max_link)):
            self._put(folder, **{f"{kind}_link_speed": f"{speed:.1f} GT/s PCIe", f"{kind}_link_width": width})
        for kind, (error, total) in AER_FILES.items():
            count = device.aer.get(kind, 0)
            self._put(folder, **{f"aer_dev_{kind}": f"{error} {count}\nTOTAL_ERR_{total} {count}"})
        self.files[f"{folder}/config"] = device.config()

    def _rdma(self, number, nic):
        folder = f"{nic.pci.folder}/infiniband/{nic.name}"
        port = f"{folder}/ports/1"
        self.links |= {f"/sys/class/infiniband/{nic.name}": folder, f"{folder}/device": nic.pci.folder}
        self.files[f"/dev/infiniband/uverbs{number}"] = ""
        forced = nic.forced_class
        self.files[f"{folder}/tc/1/traffic_class"] = "" if forced is None else f"Global tclass={forced}\n"
        self._put(f"/sys/class/infiniband_verbs/uverbs{number}", ibdev=nic.name)
        self._put(folder, board_id="MT_0000000838", fw_ver=nic.firmware, hca_type="MT4129", node_type="1: CA")
        self._put(folder, sys_image_guid=f"0000:5eff:fe00:{number:04x}", node_guid=f"0000:5eff:fe01:{number:04x}")
        state = f"{('DOWN', 'INIT', 'ARMED', 'ACTIVE').index(nic.state) + 1}: {nic.state}"
        physical = "2: Polling" if nic.state == "DOWN" else "5: LinkUp"
        self._put(port, state=state, phys_state=physical, link_layer=nic.link_layer, rate=f"{nic.gbps} Gb/sec (4X NDR)")
        self._put(f"{port}/counters", **{name: nic.counters.get(name, 0) for name in PORT_COUNTERS})
        self._put(f"{port}/hw_counters", **{name: nic.counters.get(name, 0) for name in HARDWARE_COUNTERS})
        gids = [ipaddress.ip_address(f"fe80::{number + 1}")] * 2
        gids += [ipaddress.ip_address(f"::ffff:{nic.address.split('/')[0]}")] * 2 if nic.address else []
        for index in range(16):
            self.files[f"{port}/gids/{index}"] = (gids[index].packed if index < len(gids) else bytes(16)).hex(":", 2)
        for index in range(len(gids) if nic.link_layer == "Ethernet" else 0):
            self.files[f"{port}/gid_attrs/types/{index}"] = ("IB/RoCE v1", "RoCE v2")[index % 2]
            self.files[f"{port}/gid_attrs/ndevs/{index}"] = nic.netdev

    def _netdev(self, number, nic):
        folder, name = f"{nic.pci.folder}/net/{nic.netdev}", nic.netdev
        self.links[f"/sys/class/net/{name}"] = folder
        downs = nic.counters.get("carrier_down_count", 0)
        self._put(folder, ifindex=number + 3, mtu=nic.mtu, dev_port=0, carrier_down_count=downs)
        self._put(folder, operstate="up" if nic.state == "ACTIVE" else "down")
        self._put(f"/proc/sys/net/ipv4/conf/{name}", arp_ignore=nic.arp_ignore, arp_filter=0)
        if nic.link_layer != "Ethernet":
            return
        if nic.ecn is not None:
            self._put(f"{folder}/ecn/roce_np", cnp_dscp=48, cnp_802p_prio=6)
            for side in ("np", "rp"):
                self._put(f"{folder}/ecn/roce_{side}/enable", **{str(p): int(p in nic.ecn) for p in range(8)})
        names = [
            "rx_crc_errors_phy",
            "link_down_events_phy",
            "outbound_pci_stalled_wr_events",
            "rx_pci_signal_integrity",
        ]
        names += [f"rx_prio{p}_discards" for p in range(8)]
        names += [
            f"{way}_prio{p}_{kind}" for p in nic.pfc for way in ("rx", "tx") for kind in ("pause", "pause_duration")
        ]
        statistics = {each: nic.counters.get(each, 0) for each in names}
        (self._qos_texts if self.server.has_tool_texts else self._qos_answers)(nic, statistics)

    def _qos_answers(self, nic, statistics):
        apps = [[5, dscp >> 3, dscp] for dscp in range(64)] if nic.trust == "dscp" else []
        buffers = [156096 if priority in nic.pfc else 20016 for priority in range(8)]
        dcb = {"firmware_managed": False, "pfc": list(nic.pfc), "apps": apps, "buffers": buffers}
        pause = {"autoneg": 0, "rx": int(nic.pause), "tx": int(nic.pause)}
        name = nic.netdev
        self._answer(**{f"dcb_{name}": dcb, f"ethtool_pause_{name}": pause, f"ethtool_statistics_{name}": statistics})
        self.files["/usr/bin/mlnx_qos"] = ""

    def _qos_texts(self, nic, statistics):
        name = nic.netdev
        table = "".join(f"\tprio:{p} dscp:{','.join(map(str, range(p * 8, p * 8 + 8)))},\n" for p in range(8))
        flags, pause = " ".join(str(int(p in nic.pfc)) for p in range(8)), "on" if nic.pause else "off"
        self.files |= {
            f"/commands/mlnx_qos_-i_{name}": f"DCBX mode: OS controlled\nPriority trust state: {nic.trust}\n{table}"
            f"Receive buffer size (bytes): 20016,156096,0,0,0,0,0,0,\n\tenabled {flags}\n\tbuffer {flags}\n",
            f"/commands/ethtool_-a_{name}": f"Autonegotiate: off\nRX: {pause}\nTX: {pause}\n",
            f"/commands/ethtool_-S_{name}": "".join(f"  {each}: {count}\n" for each, count in statistics.items()),
        }

    def _nvidia(self):
        self.files["/proc/driver/nvidia/version"] = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  570.133.20\n"
        self._put("/sys/module/nvidia", version="570.133.20", initstate="live")
        self._put("/sys/module/nvidia_peermem", version="570.133.20")
        queries, nvlinks = [], []
        for number, gpu in enumerate(self.server.gpus):
            uuid, generation = f"GPU-{number:08x}-0000", {2.5: 1, 5: 2, 8: 3, 16: 4, 32: 5}[gpu.pci.link[0]]
            information = f"Model: NVIDIA H100\nGPU UUID: {uuid}\nVideo BIOS: \t {gpu.vbios}\nDevice Minor: {number}"
            self._put(f"/proc/driver/nvidia/gpus/{gpu.pci.bdf}", information=information)
            nvlinks += [f"GPU {number}: NVIDIA H100 (UUID: {uuid})", *(f"\t Link {n}: 26.562 GB/s" for n in range(18))]
            queries.append(
                f'<gpu id="0000{gpu.pci.bdf}"><product_name>NVIDIA H100</product_name><uuid>{uuid}</uuid>'
                f"<vbios_version>{gpu.vbios}</vbios_version>"
                f"<minor_number>{number}</minor_number><pci><pci_bus_id>0000{gpu.pci.bdf}</pci_bus_id>"
                f"<pci_gpu_link_info><pcie_gen><max_link_gen>5</max_link_gen><current_link_gen>{generation}"
                "</current_link_gen></pcie_gen><link_widths><max_link_width>16x</max_link_width><current_link_width>"
                f"{gpu.pci.link[1]}x</current_link_width></link_widths></pci_gpu_link_info></pci>"
                f"<performance_state>{gpu.state}</performance_state><fabric><state>Completed</state>"
                "<status>Success</status></fabric><ecc_errors><volatile><dram_uncorrectable>0</dram_uncorrectable>"
                "</volatile></ecc_errors><remapped_rows><remapped_row_failure>No</remapped_row_failure>"
                "</remapped_rows></gpu>"
            )
        self.files["/commands/nvidia-smi_nvlink_-s"] = "\n".join(nvlinks)
        self.files["/commands/nvidia-smi_-q_-x"] = (
            f"<nvidia_smi_log><driver_version>570.133.20</driver_version>{''.join(queries)}</nvidia_smi_log>"
        )
