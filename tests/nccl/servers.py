"""The servers of the differential test: named designs, and random ones from a seed."""

import random

from tests.builder import Server, gpu_server
from tests.nccl.staging import PEERMEM

INFINIBAND = {"link_layer": "InfiniBand", "address": None}


def without_nvlink(server):
    server.files["/commands/nvidia-smi_nvlink_-s"] = "\n".join(
        f"GPU {number}: NVIDIA H100 (UUID: GPU-{number:08x}-0000)\n"
        "NVML: Unable to retrieve NVLink information as all links are inActive"
        for number in range(len(server.gpus))
    )
    return server


def has_nvlink(server):
    return "/commands/nvidia-smi_nvlink_-s" not in server.files


def with_settings(server, **settings):
    server.nccl_conf |= settings
    return server


def one_rail_moved(gpus=4):
    """The last GPU's NIC is on a root port of its own."""
    server = Server()
    for number in range(gpus):
        switch = server.switch(node=number * 2 // gpus)
        server.add_gpu(switch)
        server.add_nic(switch if number < gpus - 1 else server.root_port(switch.node), **INFINIBAND)
    return server


def pcie_server(switches, gpus_each, nics_each):
    server = Server()
    for number in range(switches):
        switch = server.switch(node=number * 2 // switches)
        for _ in range(gpus_each):
            server.add_gpu(switch)
        for _ in range(nics_each):
            server.add_nic(switch, gbps=200, **INFINIBAND)
    return without_nvlink(server)


def slow_near_and_fast_far():
    server = gpu_server(2, model=0x1015, gbps=25, **INFINIBAND)
    for node in (0, 1):
        server.add_nic(server.root_port(node), **INFINIBAND)
    return server


def without_switches():
    server = Server()
    for node in (0, 1):
        server.add_gpu(server.root_port(node))
        server.add_nic(server.root_port(node), **INFINIBAND)
    return server


def _pair(**settings):
    return with_settings(gpu_server(2), **settings)


DESIGNS = {
    "eight-rails": lambda: gpu_server(8, **INFINIBAND),
    "roce": _pair,
    "one-rail-moved": one_rail_moved,
    "one-rail-moved-with-level-sys": lambda: with_settings(one_rail_moved(2), NCCL_NET_GDR_LEVEL="SYS"),
    "four-switches-without-nvlink": lambda: pcie_server(4, 2, 1),
    "two-switches-without-nvlink": lambda: pcie_server(2, 2, 1),
    "slow-near-and-fast-far": slow_near_and_fast_far,
    "no-switches": without_switches,
    "no-switches-with-level-phb": lambda: with_settings(without_switches(), NCCL_NET_GDR_LEVEL="PHB"),
    "gpudirect-reads-off": lambda: _pair(NCCL_NET_GDR_READ=0),
    "list-selects-nothing": lambda: _pair(NCCL_IB_HCA="mlx4"),
}

# Each setting's chance, and its values.
_SETTINGS = {
    "NCCL_IB_HCA": (0.2, ["mlx5", "^mlx5_0", "=mlx5_0,mlx5_1", "mlx5_1:1", "=mlx5"]),
    "NCCL_NET_GDR_LEVEL": (0.25, ["LOC", "PIX", "PXB", "PHB", "SYS", "NODE", "3"]),
    "NCCL_NET_GDR_READ": (0.1, [0, 1]),
    "NCCL_PXN_DISABLE": (0.1, [1]),
    "NCCL_P2P_DISABLE": (0.05, [1]),
    "NCCL_IB_DISABLE": (0.08, [0, 1]),
    "NCCL_NET": (0.04, ["Socket"]),
    "NCCL_SOCKET_IFNAME": (0.2, ["eno", "=eno1", "^lo,eno", "rail,eno"]),
}


def random_server(seed):
    """Up to four GPUs. Most NICs are beside a GPU, and some are far, slow, down or missing."""
    dice, server = random.Random(seed), Server()
    kind = dice.choice([INFINIBAND, {}])
    usual_gbps, has_switches = dice.choice([100, 200, 400]), dice.random() < 0.85

    def add_nic(below):
        gbps = usual_gbps if dice.random() < 0.75 else dice.choice([25, 100, 200, 400])
        state = "DOWN" if server.nics and dice.random() < 0.08 else "ACTIVE"
        nic = server.add_nic(below, gbps=gbps, state=state, **kind)
        if dice.random() < 0.1:
            nic.pci.link = nic.pci.max_link = dice.choice([(16, 16), (16, 8)])

    groups, gpus_each = dice.choice([(1, 1), (1, 2), (2, 1), (2, 1), (2, 2), (3, 1), (4, 1)])
    for number in range(groups):
        node = number * 2 // groups
        switch = server.switch(node) if has_switches else None
        for _ in range(gpus_each):
            server.add_gpu(switch or server.root_port(node))
        for _ in range(dice.choice([1, 1, gpus_each, 2 if number == 0 else 0])):
            place = dice.choice(["switch"] * 7 + ["nested", "root", "other socket"]) if switch else "root"
            if place in ("switch", "nested"):
                add_nic(switch if place == "switch" else server.switch(below=switch))
            else:
                add_nic(server.root_port(node if place == "root" else 1 - node))
    for name, (chance, values) in _SETTINGS.items():
        if dice.random() < chance:
            server.nccl_conf[name] = dice.choice(values)
    if kind and server.nccl_conf.get("NCCL_SOCKET_IFNAME") == "^lo,eno":
        del server.nccl_conf["NCCL_SOCKET_IFNAME"]  # These rails have no address, so NCCL could not start.
    if dice.random() < 0.08:
        server.files[PEERMEM] = None
    return server if dice.random() < 0.7 else without_nvlink(server)
