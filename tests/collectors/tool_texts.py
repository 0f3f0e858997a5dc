"""Small outputs of each tool that `--from` takes, and a strategy that damages them."""

from hypothesis import settings
from hypothesis import strategies as st

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)

MATRIX = """\
\tGPU0\tGPU1\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID
GPU0\t X \tNV4\tPIX\t0-7\t0\t\tN/A
GPU1\tNV4\t X \tSYS\t8-15\t1\t\tN/A
NIC0\tPIX\tSYS\t X

NIC Legend:

  NIC0: mlx5_4
"""
IBSTAT = """\
CA 'mlx5_4'
\tCA type: MT4129
\tFirmware version: 28.40.1000
\tPort 1:
\t\tState: Initializing
\t\tPhysical state: LinkUp
\t\tRate: 400
\t\tLink layer: Ethernet
"""
DEVINFO = """\
hca_id:\tmlx5_4
\tfw_ver:\t\t28.40.1000
\tboard_id:\tMT_0000000838
\trx_pad_end_addr_align:\t0
\t\tport:\t1
\t\t\tstate:\t\tPORT_ACTIVE (4)
\t\t\tmax_mtu:\t4096 (5)
\t\t\tactive_mtu:\t1024 (3)
\t\t\tlink_layer:\tEthernet
\t\t\tactive_width:\t2X (16)
\t\t\tactive_speed:\t100.0 Gbps (128)
\t\t\tphys_state:\tLINK_UP (5)
\t\t\tGID[  0]:\tfe80:0000:0000:0000:0000:0000:0000:0001, RoCE v1
\t\t\tGID[  3]:\t::ffff:192.0.2.9, RoCE v2
"""
RDMA_LINK = "link mlx5_4/1 state ACTIVE physical_state LINK_UP netdev rail4\n"
SHOW_GIDS = """\
DEV\tPORT\tINDEX\tGID\tIPv4\tVER\tDEV
mlx5_4\t1\t0\tfe80:0000:0000:0000:0000:0000:0000:0001\t\t\tv1\trail4
mlx5_4\t1\t3\t0000:0000:0000:0000:0000:ffff:c000:0209\t192.0.2.9  \tv2\trail4.7
"""
QUEUE_PAIRS = """\
link mlx5_4/- lqpn 1 type GSI state RTS sq-psn 0 pid 0 comm [ib_core]
link mlx5_4/1 lqpn 70 rqpn 9 type RC state RTS sq-psn 4 pid 812 comm state ERR
"""
LLDP = """\
lldp.rail4.7.via=LLDP
lldp.rail4.7.chassis.mac=02:00:00:00:00:07
lldp.rail4.7.via=LLDP
lldp.rail4.7.chassis.name=leaf-4
lldp.rail4.7.chassis.descr=first line
second line
lldp.rail4.7.chassis.Bridge.enabled=on
lldp.rail4.7.port.ifname=swp12
lldp.rail4.7.port.descr=to the GPU server
lldp.mgmt.via=LLDP
lldp.mgmt.chassis.mac=02:00:00:00:00:08
"""
MLNX_QOS = """\
DCBX mode: OS controlled
Priority trust state: pcp
PFC configuration:
\tpriority    0   1   2   3   4   5   6   7
\tenabled     0   0   0   1   0   0   0   0
"""
DCB_PFC = "pfc-cap 8 macsec-bypass off delay 7\nprio-pfc 0:off 1:off 2:off 3:on 4:off 5:off 6:off 7:off\n"
PAUSE = "Pause parameters for rail4:\nAutonegotiate:\toff\nRX:\t\toff\nTX:\t\toff\n"
COUNTERS = "NIC statistics:\n     rx_prio3_pause: 5\n     link_down_events_phy: 0\n"
NVLINKS = "GPU 0: NVIDIA H100 (UUID: GPU-01)\n\t Link 0: 26.562 GB/s\n\t Link 1: <inactive>\n"
XID = "[  812.000001] NVRM: Xid (PCI:0000:13:00): 79, GPU has fallen off the bus.\n"
ROCM_BUS = "===== PCI Bus ID =====\nGPU[0]\t\t: PCI Bus: 0000:13:00.0\n"
ROCM_TOPOLOGY = """\
===== Link Type between two GPUs =====
       GPU0   GPU1
GPU0   0      XGMI
GPU1   XGMI   0
===== Numa Nodes =====
GPU[0]\t\t: (Topology) Numa Node: 1
"""
ROCM_JSON = '{\n  "card0": {"PCI Bus": "0000:13:00.0"}\n}\n'
NVIDIA_XML = """\
<?xml version="1.0" ?>
<nvidia_smi_log>
  <driver_version>570.1</driver_version>
  <gpu id="00000000:13:00.0">
    <product_name>NVIDIA H100</product_name>
    <pci><pci_bus_id>00000000:13:00.0</pci_bus_id></pci>
  </gpu>
</nvidia_smi_log>
"""
NCCL_XML = """\
<system version="1">
  <cpu numaid="1">
    <pci busid="ffff:ff:01.0" class="0x060400" vendor="0xffff" link_speed="5.0 GT/s PCIe" link_width="16">
      <pci busid="0001:00:00.0" link_speed="32.0 GT/s PCIe" link_width="16"><gpu dev="0"/></pci>
      <pci busid="0101:00:00.0" class="0x020000"><nic><net name="mlx5_4" port="1"/></nic></pci>
    </pci>
    <pci busid="0000:22:00.0" class="0x020000"><nic><net name="eth0" port="0" gdr="0"/></nic></pci>
  </cpu>
</system>
"""
HWLOC_XML = """\
<topology version="2.0">
  <object type="Machine"><object type="Package">
    <object type="NUMANode" os_index="3"/>
    <object type="Bridge" bridge_pci="0000:[10-14]">
      <object type="Bridge" bridge_pci="0000:[11-14]" pci_busid="0000:10:01.0" pci_type="0604 [8086:352a]">
        <object type="PCIDev" pci_busid="0000:11:00.0" pci_type="0207 [15b3:1021] [15b3:0041] 00">
          <object type="OSDev" name="ib4"><info name="Address" value="0"/></object>
          <object type="OSDev" name="mlx5_4"><info name="NodeGUID" value="0"/></object>
        </object>
      </object>
    </object>
  </object></object>
</topology>
"""
IBSTATUS = """\
Infiniband device 'mlx5_4' port 1 status:
\tdefault gid:\t fe80:0000:0000:0000:0000:0000:0000:0001
\tbase lid:\t 0x0
\tstate:\t\t 1: DOWN
\tphys state:\t 2: Polling
\trate:\t\t 2.5 Gb/sec (1X SDR)
\tlink_layer:\t InfiniBand
"""
RDMA_LINK_JSON = (
    '[{"ifindex":0,"ifname":"mlx5_4","port":1,"state":"ACTIVE","physical_state":"LINK_UP","netdev":"rail4"}]\n'
)
LSPCI_TREE = r"""-+-[0000:00]-+-00.0  Intel Corporation Device 09a2
 |           +-01.0-[01]--
 |           \-02.0-[02]----00.0  NVIDIA Corporation GH100 [H100 NVSwitch]
 \-[0000:10]---01.0-[11-14]----00.0-[12-14]--+-00.0-[13]--+-00.0  NVIDIA Corporation Device 2330
                                             |            \-00.1  NVIDIA Corporation Device 22ba
                                             \-01.0-[14]--+-00.0  Mellanox Technologies MT2910 Family [ConnectX-7]
                                                          \-00.2  Mellanox Technologies ConnectX Virtual Function
"""
NVIDIA_TEXT = """\
==============NVSMI LOG==============

Driver Version                      : 570.1
Attached GPUs                       : 1
GPU 00000000:13:00.0
    Product Name                    : NVIDIA H100
    MIG Mode
        Current                     : Enabled
    Serial Number                   : 1650123456789
    GPU UUID                        : GPU-01
    Minor Number                    : 3
    PCI
        GPU Link Info
            PCIe Generation
                Max                 : 5
                Current             : 4
            Link Width
                Max                 : 16x
                Current             : 8x
    Performance State               : P0
    Clocks Event Reasons
        HW Slowdown                 : Not Active
            HW Thermal Slowdown     : Not Active
            HW Power Brake Slowdown : Not Active
        SW Thermal Slowdown         : Not Active
    ECC Errors
        Volatile
            SRAM Uncorrectable SEC-DED : 0
            DRAM Uncorrectable      : 0
        Aggregate
            DRAM Uncorrectable      : 9
        Channel Repair Pending      : No
    Remapped Rows
        Pending                     : No
        Remapping Failure Occurred  : No
    Clock Policy
        Auto Boost                  : N/A
    Processes                       : None
"""
BUG_REPORT = "".join(
    f"{'_' * 44}\n\n{section}\n\n"
    for section in (
        "Start of NVIDIA bug report log file.\n\nuname: Linux gpu-01 6.8.0-45-generic #45 SMP",
        "*** /etc/issue\n*** ls: -rw-r--r-- /etc/issue\nUbuntu",
        f"/usr/bin/lspci -nntv\n\n{LSPCI_TREE}",
        "Scanning kernel log files for NVIDIA kernel messages:\n\n  /var/log/kern.log:\nSYSLOG",
        "dmesg:\n\n[  900.000000] usb 1-1: new device",
        "*** /proc/driver/nvidia/./version\n*** ls: -r--r--r-- version\nNVRM version: Kernel Module  570.1  Tue",
        f"/usr/bin/nvidia-smi --query\n\n{NVIDIA_TEXT}\n/usr/bin/nvidia-smi --query --unit\n\n=====NVSMI LOG=====\n",
        "End of NVIDIA bug report log file.",
    )
)


def _pci_entry(heading, kind, buses=None, width=16, more=""):
    bus = "\tBus: primary={}, secondary={}, subordinate={}, sec-latency=0\n".format(*buses.split()) if buses else ""
    return f"""\
{heading}
\tControl: I/O- Mem+ BusMaster+
\tNUMA node: 1
{bus}\tCapabilities: [60] Express (v2) {kind}, MSI 00
\t\tDevCap:\tMaxPayload 512 bytes, PhantFunc 0
\t\t\tMaxPayload 256 bytes, MaxReadReq 4096 bytes
\t\tLnkCap:\tPort #0, Speed 32GT/s, Width x16, ASPM not supported
\t\tLnkSta:\tSpeed 32GT/s (ok), Width x{width}
\t\t\tTrErr- Train- DLActive{"+" if "Slot" in kind else "-"}
{more}
"""


_ACS = """\
\tCapabilities: [170 v1] Access Control Services
\t\tACSCap:\tSrcValid+ TransBlk+ ReqRedir+ CmpltRedir+ UpstreamFwd+ EgressCtrl+ DirectTrans+
\t\tACSCtl:\tSrcValid+ TransBlk- ReqRedir+ CmpltRedir+ UpstreamFwd- EgressCtrl- DirectTrans-
"""
_NIC = """\
\t\tATSCtl:\tEnable+, Smallest Translation Unit: 00
\t\tInitial VFs: 8, Total VFs: 8, Number of VFs: 1, Function Dependency Link: 00
\t\tVF offset: 2, stride: 1, Device ID: 101e
\tKernel driver in use: mlx5_core
"""
_SWITCH = "PCI bridge: Broadcom / LSI PEX890xx PCIe Gen 5 Switch (rev b0) (prog-if 00 [Normal decode])"
_MELLANOX = "Infiniband controller: Mellanox Technologies"
LSPCI = (
    _pci_entry("10:01.0 PCI bridge: Intel Corporation Device 352a", "Root Port (Slot+)", "10 11 14")
    + _pci_entry(f"11:00.0 {_SWITCH}", "Upstream Port", "11 12 14")
    + _pci_entry(f"12:00.0 {_SWITCH}", "Downstream Port (Slot+)", "12 13 13", more=_ACS)
    + _pci_entry(f"12:01.0 {_SWITCH}", "Downstream Port (Slot+)", "12 14 14", width=8)
    + _pci_entry("13:00.0 3D controller: NVIDIA Corporation Device 2330 (rev a1)", "Endpoint")
    + _pci_entry(f"14:00.0 {_MELLANOX} MT2910 Family [ConnectX-7]", "Endpoint", width=8, more=_NIC)
    + _pci_entry(f"14:00.2 {_MELLANOX} ConnectX Family mlx5Gen Virtual Function", "Endpoint", width=0)
)


@st.composite
def damaged(draw, text):
    """`text` with a few spans cut out, repeated or replaced."""
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(text)))
        end = start + draw(st.sampled_from([0, 1, 3, 20, 200, len(text)]))
        rubbish = st.text(max_size=4) | st.sampled_from(["\n", " ", "0", "-1", "9" * 30, "nan", text[start:end] * 2])
        text = text[:start] + draw(rubbish) + text[end:]
    return text


NFT_RULESET = """\
table ip nat { # handle 1
\tchain POSTROUTING { # handle 1
\t\ttype nat hook postrouting priority srcnat; policy accept;
\t}
}
table inet filter { # handle 2
\tchain input { # handle 1
\t\ttype filter hook input priority filter; policy drop;
\t\ttcp dport 22 counter packets 4 bytes 240 accept comment "for the admins" # handle 2
\t}
}
"""
IBDEV2NETDEV = """\
mlx5_0 port 1 ==> ens1np0 (Up)
mlx5_1 port 1 ==> ens2np0 (Down)
mlx5_2 port 1 ==> ib0 (Down)
0000:4b:00.0 mlx5_3 (MT4129 - MCX75310AAS-NEAT) ConnectX-7, 400GbE      fw 28.41.1000 port 1 (INIT  ) ==> ib1 (Down)
"""
ROCM_PLAIN = """\
============================ Concise Info ============================
Device  Node  IDs              Temp        Power     Partitions          SCLK    MCLK    Fan  Perf  PwrCap  VRAM%  GPU%
              (DID,     GUID)  (Junction)  (Socket)  (Mem, Compute, ID)
======================================================================
0       2     0x74a1,   11111  40.0C       140.0W    NPS1, DPX, 0        130Mhz  900Mhz  0%   auto  750.0W  0%     0%
1       3     0x74a1,   22222  N/A         N/A       NPS1, DPX, 1        N/A     N/A     0%   n/a   N/A     0%     0%
2       4     0x74a1,   33333  41.0C       141.0W    NPS1, SPX, 0        130Mhz  900Mhz  0%   auto  750.0W  0%     0%
======================================================================
"""
DMESG_JSON = """\
{
   "dmesg": [
      {
         "pri": 4,
         "time":   812.000001,
         "msg": "NVRM: Xid (PCI:0000:13:00): 79, GPU has fallen off the bus."
      },{
         "pri": 3,
         "time":   900.500000,
         "msg": "amdgpu 0000:68:00.0: amdgpu: {2}1 uncorrectable hardware errors detected in umc block"
      }
   ]
}
"""
COLLECT_ENV = """\
PyTorch version: 2.7.0+cu126
OS: Ubuntu 24.04.2 LTS (x86_64)
Python platform: Linux-6.8.0-60-generic-x86_64-with-glibc2.39
GPU models and configuration:
GPU 0: NVIDIA H100 80GB HBM3
GPU 1: NVIDIA H100 80GB HBM3

Nvidia driver version: 570.133.20
CPU:
Architecture:        x86_64
Hypervisor vendor:   KVM

Versions of relevant libraries:
[pip3] nvidia-nccl-cu12==2.26.2
[conda] Could not collect
"""
