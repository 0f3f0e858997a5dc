"""Servers with Pollara, Broadcom, ConnectX-8 and virtual functions, built on the plain ones."""

import copy
import dataclasses
import json

from tests.builder import LIBRARIES, Server, gpu_server
from tests.rules.servers import with_answer, with_files


def _with_driver(server, driver, provider):
    for nic in server.nics:
        nic.pci.driver = driver
    return with_files(server, {f"{LIBRARIES}/libibverbs/lib{provider}-rdmav34.so": ""})


def nicctl_card(number, address, pfc=0x8, dscp=26, kind="DSCP"):
    mapped = 1 << dscp if dscp else 0
    return (
        f"NIC  : 0000-{number} ({address})\n\nPort : 4242-{number}\n\n  Classification type : {kind}\n"
        f"    DSCP bitmap : {(1 << 64) - 1 - mapped:#018x} ==> priority : 0\n"
        f"    DSCP bitmap : {mapped:#018x} ==> priority : 3\n    PFC priority bitmap : {pfc:#x}\n\n"
    )


def pollara_server(every=None, **second):
    """nicctl names each card by a bridge above it."""
    server = _with_driver(gpu_server(3, ecn=None, pause=True), "ionic", "ionic")
    cards = [
        nicctl_card(number, nic.port.bdf, **(every or {}) | (second if number == 1 else {}))
        for number, nic in enumerate(server.nics)
    ]
    server.files |= {f"/queries/dcb_{nic.netdev}.json": None for nic in server.nics}
    return with_files(server, {"/commands/nicctl_show_qos": "".join(cards)})


def broadcom_server(every=None, pause=False, **second):
    """`every` and `second` change the DCB answers."""
    server = _with_driver(gpu_server(3, ecn=None), "bnxt_en", "bnxt_re")
    for nic in server.nics:
        answer = {"apps": [[3, 3, 4791], [5, 3, 26]], **(every or {}), **(second if nic is server.nics[1] else {})}
        nic.pause = pause and not answer.get("pfc", True)
        with_answer(server, f"dcb_{nic.netdev}", **answer)
    return server


def add_function(server, of, number, **nic):
    """Another function of a NIC's card, with an RDMA device and an interface."""
    bdf = f"{of.pci.bdf[:-1]}{number}"
    pci = dataclasses.replace(of.pci, bdf=bdf, folder=f"{of.port.folder}/{bdf}")
    server.devices.append(pci)
    server.nics.append(dataclasses.replace(copy.deepcopy(of), pci=pci, **nic))
    return server.nics[-1]


def with_virtual_functions(server, address=True):
    """vf0, vf1 and so on, which have neither DCB nor the wire's counters. NCCL_IB_HCA takes them."""
    for number, card in enumerate(list(server.nics)):
        name, own = f"vf{number}", f"198.19.{number}.10/24" if address else None
        function = add_function(server, card, 4, name=name, netdev=f"eth_{name}", address=own, ecn=None)
        function.pci.device, function.state = 0x101E, "ACTIVE"
        server.links[f"{function.pci.folder}/physfn"] = card.pci.folder
        server.files |= {f"/queries/dcb_eth_{name}.json": None, f"/queries/ethtool_statistics_eth_{name}.json": "{}"}
    server.nccl_conf["NCCL_IB_HCA"] = "vf"
    return server


def _add_port(server, folder, state="4: ACTIVE", layer="Ethernet"):
    fields = {"state": state, "phys_state": "5: LinkUp", "link_layer": layer, "rate": "200 Gb/sec (2X NDR)"}
    server.files |= {f"{folder}/{name}": value for name, value in fields.items()}


def spectrum_x_server(has_functions=True):
    """In switchdev: each card is one RDMA device with 12 ports and no GID, over four planes. rail1_p2 is one's."""
    server = gpu_server(2, address=None)
    for card in list(server.nics):
        ports = f"{card.pci.folder}/infiniband/{card.name}/ports"
        server.files |= {f"{ports}/1/gids": None, f"{card.pci.folder}/net/{card.netdev}/phys_port_name": "p0"}
        for port in range(1, 13):
            _add_port(server, f"{ports}/{port}", "1: DOWN" if port % 3 == 1 else "4: ACTIVE")
        for plane in (1, 2, 3):
            other = add_function(server, card, plane, name=f"{card.name}p{plane}", netdev=f"{card.netdev}_p{plane}")
            server.files[f"/sys/class/infiniband/{other.name}"] = None
            server.files[f"{other.pci.folder}/net/{other.netdev}/phys_port_name"] = f"p{plane}"
    if has_functions:
        planes, server.nics = server.nics[2:], server.nics[:2]
        with_virtual_functions(server).nics += planes
        del server.nccl_conf["NCCL_IB_HCA"]
    return server


def xdr_server():
    """Each NIC has a second device on its function, with a port for each of four planes."""
    server = gpu_server(2, link_layer="InfiniBand", gbps=800)
    for number, nic in enumerate(server.nics):
        nic.pci.link = nic.pci.max_link = nic.port.max_link = (64, 16)
        folder = f"{nic.pci.folder}/infiniband/smi{number}"
        server.links |= {f"/sys/class/infiniband/smi{number}": folder, f"{folder}/device": nic.pci.folder}
        for plane in range(1, 5):
            _add_port(server, f"{folder}/ports/{plane}", layer="InfiniBand")
    return server


def gb300_server(groups=(7, 7)):
    """Each GPU shares a switch with a data-direct function. By their VPD, GPU0's belongs to mlx5_1."""
    server = Server(sockets=1)
    for number in range(2):
        switch = server.switch()
        gpu, function = server.add_gpu(switch), server.add_gpu(switch, 0x15B3, 0x0801, "mlx5_ib")
        server.gpus.remove(function)
        gpu.pci.device, function.pci.device = 0x31C2, 0x2100
        nic = server.add_nic(server.root_port(), model=0x1023, link_layer="InfiniBand", gbps=800)
        for part, group in zip((gpu, function), groups, strict=True):
            server.links[f"{part.pci.folder}/iommu_group"] = f"/sys/kernel/iommu_groups/{number}{group}"
        server.files[f"{function.pci.folder}/vpd"] = f"V3 {1 - number:032x}"
        server.files[f"{nic.pci.folder}/vpd"] = f"V3 {number:032x}"
    return server


def with_verbs(server, listed, warnings="", library=f"{LIBRARIES}/libibverbs.so.1.14"):
    """What pyverbs answered."""
    port = {"state": 4, "width": 2, "speed": 128, "mtu": 5, "max_mtu": 5}
    limits = dict.fromkeys(
        ("max_qp", "max_qp_wr", "max_sge", "max_cq", "max_cqe", "max_mr", "max_mr_size", "max_pd"), 8
    )
    devices = {name: {"limits": limits, "ports": [port]} for name in listed}
    answer = {"listed": listed, "devices": devices, "library": library, "warnings": warnings}
    return with_files(server, {f"/queries/verbs_{'_'.join(nic.name for nic in server.nics)}.json": json.dumps(answer)})


def with_many_functions(server, each):
    """That many virtual functions on each card, with addresses. NCCL_IB_HCA takes them all."""
    for number, card in enumerate(list(server.nics)):
        for place in range(1, each + 1):
            bdf, name = f"{card.pci.bdf[:8]}{place // 8:02x}.{place % 8}", f"vf{number}_{place}"
            pci = dataclasses.replace(card.pci, bdf=bdf, folder=f"{card.port.folder}/{bdf}", device=0x101E)
            server.devices.append(pci)
            address = f"10.{number}.{place}.1/24"
            server.nics.append(dataclasses.replace(card, pci=pci, name=name, netdev=f"eth_{name}", address=address))
            server.links[f"{pci.folder}/physfn"] = card.pci.folder
    server.nccl_conf["NCCL_IB_HCA"] = "vf"
    return server
