"""Servers that the tests of several rules need. A function that changes a server also returns it."""

import json

from tests.builder import LIBRARIES, Server, gpu_server

IBEXT = "/opt/hpcx/nccl_rdma_sharp_plugin/lib"
OFI = "/opt/amazon/ofi-nccl/lib"
NO_PEERMEM = {"/sys/module/nvidia_peermem": None}


def changed(thing, **fields):
    for name, value in fields.items():
        assert hasattr(thing, name)
        setattr(thing, name, value)
    return thing


def with_files(server, files):
    server.files |= files
    return server


def with_process(server, *identity, **process):
    server.add_process(*identity, **process)
    return server


def with_job(server, **job):
    server.add_job(**job)
    return server


def with_answer(server, query, **fields):
    """Changes part of what the kernel answers."""
    path = f"/queries/{query}.json"
    return with_files(server, {path: json.dumps(json.loads(server.tree().files[path]) | fields)})


def with_nccl(server, version):
    server.links["/usr/lib64/libnccl.so.2"] = f"libnccl.so.{version}"
    return with_files(server, {f"/usr/lib64/libnccl.so.{version}": ""})


def with_plugin(server, folder):
    """Returns the environment in which NCCL finds it."""
    server.files |= {f"{folder}/libnccl-net.so": "", f"{LIBRARIES}/libfabric.so.1": ""}
    return {"LD_LIBRARY_PATH": folder}


def port_folder(nic):
    return f"{nic.pci.folder}/infiniband/{nic.name}/ports/1"


def odd_rail(every=None, **change):
    """Three rails, of which mlx5_1 differs."""
    server = gpu_server(3, **every or {})
    changed(server.nics[1], **change)
    return server


def on_grace(server):
    for gpu in server.gpus:
        gpu.pci.device = 0x2342
    return server


def switchless_server(nic_nodes=(0, 1)):
    server = Server()
    for node in (0, 1):
        server.add_gpu(server.root_port(node))
    for node in nic_nodes:
        server.add_nic(server.root_port(node), link_layer="InfiniBand")
    return server


def shared_switches(nics=(2, 2), gpus=4):
    server = Server()
    for node, count in enumerate(nics):
        switch = server.switch(node)
        for _ in range(gpus):
            server.add_gpu(switch)
        for _ in range(count):
            server.add_nic(switch, link_layer="InfiniBand")
    return server


def amd_server(class_id=0x1200):
    server = Server()
    switch = server.switch()
    server.add_gpu(switch, vendor=0x1002, class_id=class_id, driver="amdgpu")
    server.add_nic(switch, link_layer="InfiniBand")
    return server


def efa_server():
    server = gpu_server(2, link_layer="Unknown", address=None)
    for nic in server.nics:
        nic.pci.driver = "efa"
    return with_files(server, {f"{LIBRARIES}/libibverbs/libefa-rdmav34.so": ""})


def stack(server, nic, name, kind, lowers, gids):
    """Put an interface above others, and make it that of some of a NIC's GIDs."""
    folder = f"/sys/class/net/{name}"
    server.files |= {f"{folder}/uevent": f"DEVTYPE={kind}\n", f"{folder}/mtu": "9000", f"{folder}/ifindex": "90"}
    server.links |= {f"{folder}/lower_{lower}": f"/sys/class/net/{lower}" for lower in lowers}
    return with_files(server, {f"{port_folder(nic)}/gid_attrs/ndevs/{index}": name for index in gids})


def bonded_server(**second):
    server = gpu_server(1)
    server.add_nic(server.devices[1], **second)
    server.files["/sys/class/infiniband/mlx5_1"] = None
    return stack(server, server.nics[0], "bond0", "bond", ["rail0", "rail1"], range(4))


def vlan_server(**nic):
    server = gpu_server(1, **nic)
    return stack(server, server.nics[0], "rail0.7", "vlan", ["rail0"], [2, 3])


def ipv6_server(gpus=1):
    """mlx5_0 has an IPv6 address in place of its IPv4 one."""
    server = gpu_server(gpus)
    gid = "2001:0db8:0000:0000:0000:0000:0000:0001"
    return with_files(server, {f"{port_folder(server.nics[0])}/gids/{index}": gid for index in (2, 3)})


def bond(mode="802.3ad 4", speeds=(400, 400)):
    server = bonded_server()
    server.files["/sys/class/net/bond0/bonding/mode"] = mode
    for nic, gbps in zip(server.nics, speeds, strict=True):
        server.files[f"{nic.pci.folder}/net/{nic.netdev}/speed"] = gbps * 1000
        server.links[f"{nic.pci.folder}/net/{nic.netdev}/master"] = "/sys/class/net/bond0"
    return server


def desk_machine():
    """A GB10 with factory QoS, whose one 200 Gb/s port shows as mlx5_0 and mlx5_1, each on a Gen5 x4 link."""
    server = Server(sockets=1)
    server.add_gpu(server.root_port()).pci.device = 0x2E12
    for _ in range(2):
        nic = server.add_nic(server.root_port(), gbps=200, pfc=(), trust="pcp", pause=True, switch=None)
        nic.pci.link = nic.pci.max_link = (32, 4)
        server.files[f"{nic.pci.folder}/infiniband/{nic.name}/sys_image_guid"] = "0000:5eff:fe00:0001"
    return server
