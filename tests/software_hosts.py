"""Servers with chosen releases. A function that changes a server also returns it."""

import json
import struct

from tests.builder import LIBRARIES, Server, gpu_server
from tests.job_hosts import add_rank
from tests.rules.servers import OFI, efa_server, with_files

NCCL, RCCL = "/opt/libnccl.so.2", "/opt/rocm/lib/librccl.so.1"
OLD_PLACE = "/sys/kernel/mm/memory_peers"
SIZES = {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 16, "LOCAL_WORLD_SIZE": 8}


def library(rodata=b"", dynstr=b""):
    """A shared library with only these sections."""
    names = b"\0.shstrtab\0.rodata\0.dynstr\0"
    body, headers = b"", bytes(64)
    for name, content in ((1, names), (11, rodata), (19, dynstr)):
        headers += struct.pack("<I20xQQ24x", name, 64 + len(body), len(content))
        body += content
    return struct.pack("<6s34xQ10xHHH", b"\x7fELF\x02\x01", 64 + len(body), 64, 4, 1) + body + headers


def with_rank(server, release, env=None, *, path=NCCL, maps=(), **process):
    """A job of one rank here, pid 5000, that spans hosts."""
    text = f"RCCL version : {release}" if path == RCCL else f"NCCL version {release}+cuda12.4"
    server.files[path] = library(f"{text}\0".encode())
    mapped = [path, *maps, "/dev/shm/nccl-5000 (deleted)"]
    server.queue_pairs.append({"ifname": server.nics[0].name, "type": "RC", "state": "RTS", "pid": 5000})
    return add_rank(server, 5000, SIZES | (env or {}), sent=0, maps=mapped, **process)


def nvidia_server(gpus=2, gpu_id=0x2330, nic_id=0x1021, **nic):
    """Its peer-memory module shows where every release looks."""
    server = gpu_server(gpus, **{"link_layer": "InfiniBand"} | nic)
    for gpu, each in zip(server.gpus, server.nics, strict=True):
        gpu.pci.device, each.pci.device = gpu_id, nic_id
    server.files[f"{OLD_PLACE}/nv_mem/version"] = "1.0"
    return server


def broadcom_server(abi=1, rdma_core="44.0", model=0x1760, **nic):
    server = Server()
    for node in (0, 1):
        switch = server.switch(node)
        server.add_gpu(switch, vendor=0x1002, class_id=0x1200, driver="amdgpu")
        card = server.add_nic(switch, model=model, name=f"bnxt_re{node}", **nic).pci
        card.vendor, card.driver = 0x14E4, "bnxt_en"
        server.files[f"/sys/class/infiniband_verbs/uverbs{node}/abi_version"] = f"{abi}\n"
    server.files |= {f"{LIBRARIES}/libibverbs/libbnxt_re-rdmav34.so": "", f"{OLD_PLACE}/amdkfd/version": "1.0"}
    return with_rdma_core(server, rdma_core)


def with_rdma_core(server, release):
    server.files[f"{LIBRARIES}/libibverbs.so.1.14.{release}"] = ""
    server.links[f"{LIBRARIES}/libibverbs.so.1"] = f"libibverbs.so.1.14.{release}"
    return server


def aws_server(plugin="1.21.0", installer="1.47.0", rdma_core="60.0", needs=b"EFA_1.3", driver=None, gpu_id=0x2330):
    """Its plugin is on the loader's path."""
    server = with_rdma_core(efa_server(), rdma_core)
    for gpu in server.gpus:
        gpu.pci.device = gpu_id
    server.links[f"{LIBRARIES}/libfabric.so.1"] = "libfabric.so.1.27.0"
    server.files |= {
        "/etc/ld.so.conf": f"{OFI}\n",
        f"{OFI}/libnccl-net.so": library(f"NET/OFI Initializing aws-ofi-nccl {plugin}-aws\0".encode()),
        f"{LIBRARIES}/libfabric.so.1.27.0": library(dynstr=b"EFA_1.1\0%s\0" % needs),
        "/opt/amazon/efa_installed_packages": f"# EFA installer version: {installer}\n# Packages installed:\n",
    }
    return with_driver(server, driver) if driver else server


def with_driver(server, release):
    for path, text in server.tree().files.items():
        if b"570.133.20" in text:
            server.files[path] = text.replace(b"570.133.20", release.encode())
    return server


def in_container(server, own_network=False):
    server.links["/proc/5000/ns/mnt"] = "mnt:[2]"
    if own_network:
        server.links["/proc/5000/ns/net"] = "net:[2]"
        pod = [{"name": "eth0", "addresses": ["198.51.100.7/24"], "running": True}]
        server.files["/queries/addresses_5000.json"] = json.dumps(pod)
    return server


def with_ufw(server, *rules, policy="DROP", enabled="yes"):
    lines = "".join(f"-A ufw-user-input {rule}\n" for rule in ("-p tcp --dport 22 -j ACCEPT", *rules))
    server.files |= {
        "/etc/ufw/ufw.conf": f"ENABLED={enabled}\n",
        "/etc/default/ufw": f'DEFAULT_INPUT_POLICY="{policy}"\n',
        "/etc/ufw/user.rules": f"*filter\n:ufw-user-input - [0:0]\n{lines}COMMIT\n",
    }
    return server


def input_chain(*rules, policy="drop", more=""):
    """As nft lists it."""
    lines = "".join(f"\t\t{rule}\n" for rule in (f"type filter hook input priority filter; policy {policy};", *rules))
    return f"table inet filter {{\n{more}\tchain input {{\n{lines}\t}}\n}}\n"


def other_block(heading, *lines):
    return f"\t{heading} {{\n" + "".join(f"\t\t{line}\n" for line in lines) + "\t}\n\n"


# Rulesets for eno1 at 192.0.2.10/24, and whether they admit its neighbours. A kernel confirms each in the system tests.
RULESETS = {
    "only ssh": (
        input_chain("ct state established,related accept", 'iifname "lo" accept', "tcp dport 22 accept"),
        False,
    ),
    "nothing at all": (input_chain(policy="accept"), True),
    "the interface": (input_chain('iifname "eno1" counter packets 3 bytes 180 accept'), True),
    "the interface by a pattern": (input_chain('iifname { "ib*", "rail0" } accept', 'iifname "en*" accept'), True),
    "another interface": (input_chain('iifname "ib0" accept'), False),
    "all but the interface": (input_chain('iifname != "eno1" accept'), False),
    "the subnet": (input_chain('ip saddr 192.0.2.0/24 accept comment "a, b; { drop }"'), True),
    "a wider subnet": (input_chain("ip saddr { 198.51.100.7, 192.0.0.0/16 } tcp dport >= 1024 accept"), True),
    "another subnet": (input_chain("ip saddr 198.51.100.0/24 accept"), False),
    "only itself": (input_chain("ip saddr 192.0.2.10 accept"), False),
    "the other family": (input_chain("ip6 saddr != ::1 accept", "meta nfproto ipv6 accept"), False),
    "only udp": (input_chain("ip saddr 192.0.2.0/24 udp dport 1024-65535 accept", "ip protocol icmp accept"), False),
    "the ports": (input_chain("tcp dport { 22, 32768-60999 } ct state new accept"), True),
    "some of the ports": (input_chain("tcp dport 50000-51000 accept"), False),
    "one barred port": (input_chain("tcp dport 33060 drop", policy="accept"), True),
    "one barred address": (input_chain("ip saddr 192.0.2.66 drop", policy="accept"), True),
    "a final reject": (input_chain("tcp dport 22 accept", 'log prefix "in: " reject', policy="accept"), False),
    "a drop before the accept": (input_chain("meta l4proto tcp drop", "ip saddr 192.0.2.0/24 accept"), False),
    "a map of states": (input_chain("ct state vmap { invalid : drop, established : accept, related : accept }"), False),
    "only true openings": (
        input_chain("tcp flags != syn / fin,syn,rst,ack ct state new drop", "tcp flags syn accept"),
        True,
    ),
    "a limit on ssh": (input_chain("tcp dport 22 limit rate 5/minute accept", "limit rate 1/second log"), False),
    "a named set": (
        input_chain(
            "ip saddr @cluster accept",
            more=other_block(
                "set cluster", "type ipv4_addr", "flags interval", "elements = { 10.0.0.0/8,", "192.0.2.0/24 }"
            ),
        ),
        True,
    ),
    "a jump that admits": (
        input_chain('iifname vmap { "lo" : accept, "eno1" : jump lan }', more=other_block("chain lan", "accept")),
        True,
    ),
    "a jump that returns": (input_chain("jump lan", "accept", more=other_block("chain lan", "return", "drop")), True),
    "a goto that returns": (input_chain("goto lan", "accept", more=other_block("chain lan", "return")), False),
    "a second table that drops": (input_chain("accept") + input_chain().replace("inet filter", "ip late"), False),
    "a table of the other family": (input_chain().replace("inet", "ip6"), True),
    "a dormant table": (input_chain(more="\tflags dormant\n\n"), True),
    "a forward chain": (input_chain().replace("hook input", "hook forward"), True),
}


def without_old_place(server):
    return with_files(server, {OLD_PLACE: None, "/proc/kallsyms": "0 T ib_register_peer_memory_client\n"})
