"""What differs between NIC drivers, as one table. A new vendor is a new row."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from hostcheck.collectors.nic import qos_commands
from hostcheck.collectors.nic.card_answers import CardAnswer
from hostcheck.collectors.nic.tools.nicctl import NICCTL_DCQCN, NICCTL_QOS
from hostcheck.collectors.sources.tool import Tool


class Driver(NamedTuple):
    """One NIC driver's files and habits.

    Paths may name {rdma}, {port}, {netdev}, {bdf} and, for a file per priority, {priority}.
    """

    pci_drivers: tuple[str, ...]
    class_override: str | None = None  # a traffic class that beats the application's
    ecn_reacts: str | None = None  # the sender slows down on a CNP
    ecn_notifies: str | None = None  # the receiver answers ECN marks
    cnp_dscp: tuple[str, ...] = ()
    cnp_priority: tuple[str, ...] = ()
    ecn_apply: str | None = None  # written to, to make a change take effect
    ecn_hint: str = "this driver shows no ECN state"
    ecn_remedy: str = "the vendor's tool"  # what turns ECN on, where no file does
    qos_tool: Tool[list[CardAnswer]] | None = None  # where the kernel shows no QoS
    ecn_tool: Tool[list[CardAnswer]] | None = None
    set_qos: Callable[[qos_commands.QosChange], qos_commands.Commands] = qos_commands.by_dcb
    empty_table_means_pcp: bool = False  # others may classify in firmware, and list nothing
    shows_pfc_as_pause: bool = False
    firmware_locks_qos: bool = False  # while DCBX runs in firmware, the host can set nothing
    plugin_folders: tuple[str, ...] = ()  # where the NCCL plugin that it needs is usually installed
    has_hidden_queue_pairs: bool = False
    dead_counters: tuple[str, ...] = ()  # it lists these, but they always read 0
    no_module_pages_until: tuple[int, ...] = ()  # up to this Linux, its own driver cannot read a module's limits
    has_plain_datagrams: bool = False  # it sends datagrams without ECN bits, and all from one UDP port


_MLX5_ECN = "/sys/class/net/{netdev}/ecn"
_MLX5_DEBUG = "/sys/kernel/debug/mlx5/{bdf}/cc_params"
_BNXT_CC = "/sys/kernel/config/bnxt_re/{rdma}/ports/{port}/cc"
_EFA_PLUGIN_FOLDERS = tuple(
    f"{home}/{folder}"
    for home in ("/opt/amazon/ofi-nccl", "/opt/aws-ofi-nccl", "/opt/aws-ofi-nccl/install")
    for folder in ("lib", "lib64", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu")
)

# Keyed by the name of the verbs provider.
DRIVERS: Mapping[str, Driver] = {
    "mlx5": Driver(
        ("mlx5_core",),
        class_override="/sys/class/infiniband/{rdma}/tc/{port}/traffic_class",
        ecn_reacts=_MLX5_ECN + "/roce_rp/enable/{priority}",
        ecn_notifies=_MLX5_ECN + "/roce_np/enable/{priority}",
        cnp_dscp=(f"{_MLX5_ECN}/roce_np/cnp_dscp", f"{_MLX5_DEBUG}/np_cnp_dscp"),
        cnp_priority=(f"{_MLX5_ECN}/roce_np/cnp_802p_prio", f"{_MLX5_DEBUG}/np_cnp_prio"),
        ecn_hint="only the OFED or DOCA driver shows ECN state",
        set_qos=qos_commands.by_mlnx_qos,
        empty_table_means_pcp=True,
    ),
    "bnxt_re": Driver(
        ("bnxt_en",),
        ecn_reacts=f"{_BNXT_CC}/ecn_enable",
        ecn_notifies=f"{_BNXT_CC}/ecn_enable",
        cnp_dscp=(f"{_BNXT_CC}/cnp_dscp",),
        cnp_priority=(f"{_BNXT_CC}/cnp_prio",),
        ecn_apply=f"{_BNXT_CC}/apply",
        ecn_hint="only Broadcom's own driver shows ECN state, after mkdir /sys/kernel/config/bnxt_re/DEVICE",
        set_qos=qos_commands.by_dcb_with_ets,
        firmware_locks_qos=True,
        dead_counters=("rp_cnp_ignored",),
    ),
    "irdma": Driver(
        ("ice", "i40e"),
        ecn_reacts="/sys/kernel/config/irdma/{rdma}/roce_dcqcn_enable",
        ecn_notifies="/sys/kernel/config/irdma/{rdma}/roce_dcqcn_enable",
        ecn_hint="only Intel's own driver shows ECN state, after mkdir /sys/kernel/config/irdma/DEVICE",
    ),
    "ionic": Driver(
        ("ionic",),
        ecn_hint="only nicctl, run as root, shows ECN state",
        ecn_remedy="`nicctl update dcqcn -r DEVICE -i 1` and the fabric's DCQCN parameters",
        qos_tool=NICCTL_QOS,
        ecn_tool=NICCTL_DCQCN,
        set_qos=qos_commands.by_nicctl,
        shows_pfc_as_pause=True,
        no_module_pages_until=(6, 12),
        has_plain_datagrams=True,
    ),
    "mlx4": Driver(("mlx4_core",)),
    "efa": Driver(("efa",), plugin_folders=_EFA_PLUGIN_FOLDERS, has_hidden_queue_pairs=True),
    "hfi1verbs": Driver(("hfi1",)),
    "ipathverbs": Driver(("ib_qib",)),
    "qedr": Driver(("qede",)),
    "cxgb4": Driver(("cxgb4",)),
    "erdma": Driver(("erdma",)),
    "rxe": Driver(()),
    "siw": Driver(()),
}


# A pasted text names no driver. Most come from ConnectX, and mlnx_qos's always do.
_UNNAMED = Driver((), set_qos=qos_commands.by_mlnx_qos, empty_table_means_pcp=True)


def driver_of(family: str | None) -> Driver:
    return DRIVERS.get(family or "", _UNNAMED)


def family_of(rdma_name: str, pci_driver: str | None) -> str | None:
    """Return a NIC's key in DRIVERS.

    A device's name can be changed, so it counts only where the driver is not known.
    """
    by_driver = (family for family, driver in DRIVERS.items() if pci_driver in driver.pci_drivers)
    return next(by_driver, None) or next((family for family in DRIVERS if rdma_name.startswith(family)), None)
