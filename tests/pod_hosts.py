"""Kubernetes nodes, and pods with networks of their own, on a built server."""

import copy
import json

from tests.builder import LIBRARIES, gpu_server
from tests.job_hosts import put_in_pod

POD = "pod:ml/bert-0"


def gpu_node(gpus=2, **nic):
    server = gpu_server(gpus, **nic)
    server.add_process(700, "kubelet")
    return server


def add_pod(server, *, devices=(), attached=(), moved=(), is_exclusive=False, shows_all_gids=False, env=None, **job):
    """A job on every GPU. Each of the first three lists NICs by number.

    devices   it has their nodes in /dev
    attached  it has an address on them, on an interface netN of its own
    moved     that interface is the card's own, which the host has given up; with `is_exclusive`, the device too
    """
    server.add_job(env={"NCCL_IB_TC": 106, **(env or {})}, **job)
    pids = [5000 + 100 * rank for rank in range(len(server.gpus))]
    put_in_pod(server, *pids)
    inside = copy.deepcopy(server)
    interfaces = [{"name": "eth0", "addresses": ["203.0.113.7/24"], "running": True}]
    for number in (*attached, *moved):
        nic = inside.nics[number]
        nic.netdev, nic.address = f"net{number}", f"198.19.{number}.7/24"
        interfaces.append({"name": nic.netdev, "addresses": [nic.address], "running": True})
    tree = inside.tree()
    files, links = (
        {path: each for path, each in part.items() if path.startswith("/sys/")} for part in (tree.files, tree.links)
    )
    files |= {"/sys/class/net/eth0/mtu": "1500", f"{LIBRARIES}/libibverbs.so.1": ""}
    files |= {f"{LIBRARIES}/libibverbs/libmlx5-rdmav34.so": "", **{f"/dev/infiniband/uverbs{n}": "" for n in devices}}
    for number, nic in enumerate(inside.nics):
        device, own = f"{nic.pci.folder}/infiniband/{nic.name}", f"{nic.pci.folder}/net/{nic.netdev}"
        entries = [f"/sys/class/infiniband/{nic.name}", f"/sys/class/infiniband_verbs/uverbs{number}", device]
        if number in moved:
            gone = [f"/sys/class/net/rail{number}", f"{nic.pci.folder}/net", *entries * is_exclusive]
            server.files |= dict.fromkeys(gone)
            server.files |= {path: text for path, text in tree.files.items() if f"_{nic.netdev}.json" in path}
            server.nics[number].address = None
            continue
        hidden = [own, f"/sys/class/net/{nic.netdev}", *entries * is_exclusive]
        files, links = (_without(part, hidden) for part in (files, links))
        if number in attached:
            files[f"/sys/class/net/{nic.netdev}/mtu"] = "9000"
        elif not shows_all_gids:
            files |= {path: bytes(16).hex(":", 2) for path in files if path.startswith(f"{device}/ports/1/gids/")}
    for pid in pids:
        root = f"/proc/{pid}/root"
        del server.links[root]
        server.links |= {f"/proc/{pid}/ns/mnt": "mnt:[2]", f"/proc/{pid}/ns/net": "net:[2]"}
        server.links |= {root + path: "../" * (path.count("/") - 1) + to[1:] for path, to in links.items()}
        server.files |= {root + path: content for path, content in files.items()}
        server.files[f"/queries/addresses_{pid}.json"] = json.dumps(interfaces)
    return server


def _without(entries, folders):
    return {path: each for path, each in entries.items() if not f"{path}/".startswith(tuple(f"{f}/" for f in folders))}
