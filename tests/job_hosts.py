"""Ranks on a built server, with their connections."""

POOL = "/dev/shm/nccl-Qx3f9A (deleted)"
NCCL = "/opt/libnccl.so.2"
GB = 10**9
SS = "/commands/ss_-Htine"
POD_UID = "0b7f6c1e-3d52-4a8e-9c41-5e2a7d90b3f4"


def add_rank(server, pid, env=None, *, sent=60 * GB, maps=None, opens=("/dev/nvidia0",), **process):
    """By default it has connected, holds no queue pair, and has sent its bytes over TCP."""
    maps = [NCCL, f"/dev/shm/nccl-{pid} (deleted)"] if maps is None else maps
    server.add_process(pid, env=env, maps=maps, opens=opens, **process)
    return connect(server, pid, sent=sent)


def connect(server, pid, *, sent=0, received=0, there="192.0.2.11", port=None, here=None):
    """One more TCP connection of a process."""
    number = server.files.get(SS, "").count("ESTAB")
    server.links[f"/proc/{pid}/fd/{100 + number}"] = f"socket:[{900 + number}]"
    ends = f"{here or f'192.0.2.10:{41000 + number}'} {there}:{port or 51000 + number}"
    row = f"ESTAB 0 0 {ends} ino:{900 + number}\n\t rto:204 bytes_acked:{sent} bytes_received:{received}\n"
    server.files[SS] = server.files.get(SS, "") + row
    return server


def retitle(server, *pids):
    server.files |= {f"/proc/{pid}/environ": "\0" * 64 for pid in pids}
    return server


def hold_queue_pair(server, thread, nic="mlx5_0"):
    server.queue_pairs.append({"ifname": nic, "type": "RC", "state": "RTS", "pid": thread})
    return server


def put_in_pod(server, *pids, name="ml_bert-0"):
    path = f"/kubepods.slice/kubepods-pod{POD_UID.replace('-', '_')}.slice/cri-containerd-4f.scope"
    server.files |= {f"/proc/{pid}/cgroup": f"0::{path}\n" for pid in pids}
    server.files[f"/var/log/pods/{name}_{POD_UID}/main/0.log"] = ""
    return server


def carry(nic, sent):
    """Adds to what a rail has sent."""
    nic.counters["port_xmit_data"] = nic.counters.get("port_xmit_data", 0) + sent // 4


def without_bytes(server):
    server.files[SS] = None
    return server
