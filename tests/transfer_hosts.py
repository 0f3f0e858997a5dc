"""Inference servers and NVLink trays on a built server."""

from tests.builder import gpu_server
from tests.job_hosts import NCCL, connect

SITE = "/venv/lib/python3.12/site-packages"
VERBS_LIBRARY = "/usr/lib/x86_64-linux-gnu/libibverbs.so.1"
UCX = ["/opt/ucx/lib/libucp.so.0", "/opt/ucx/lib/ucx/libuct_ib.so.0", "/opt/ucx/lib/ucx/libuct_cuda.so.0"]
NIXL = [*UCX, "/opt/nixl/libplugin_UCX.so"]
MPI = [*UCX, "/opt/mpi/libmpi.so.40"]
MOONCAKE = [f"{SITE}/mooncake/engine.so"]
DEEPEP = [f"{SITE}/deep_ep_cpp.so", "/opt/nvshmem/libnvshmem_host.so.3", "/opt/nvshmem/nvshmem_bootstrap_uid.so.3"]
IBGDA = "/opt/nvshmem/nvshmem_transport_ibgda.so.3"
TWO_HOSTS = {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 1}
CHANNEL = "/dev/nvidia-caps-imex-channels/channel0"


def serving(maps, env=None, *, server=None, received=0, port=None, has_rdma=True, pid=4000):
    """A server with one worker that has these libraries beside NCCL. It has a peer if it has received anything."""
    server = server or gpu_server(2)
    opens = ["/dev/nvidia0", *["/dev/infiniband/uverbs0"] * has_rdma]
    server.add_process(pid, env=env, maps=[NCCL, *maps], opens=opens)
    server.files.setdefault("/commands/ss_-Htine", "")
    if not has_rdma:
        server.links[f"/proc/{pid}/ns/mnt"] = "mnt:[2]"
        del server.links[f"/proc/{pid}/root"]
        server.files[f"/proc/{pid}/root{VERBS_LIBRARY}"] = ""
    return connect(server, pid, received=received, port=port) if received else server


def in_a_rack(server, clique=7, uuid="00000001-0000-0000-0000-000000000001", has_channel=True, has_daemon=True):
    """Make the server a tray of an NVLink rack. Call it after the last change to its GPUs."""
    path = "/commands/nvidia-smi_-q_-x"
    text = server.capture().read(path).value.decode()
    server.files[path] = text.replace(
        "</fabric>", f"<cliqueId>{clique}</cliqueId><clusterUuid>{uuid}</clusterUuid></fabric>"
    )
    server.add_process(1, name="systemd")
    if has_channel:
        server.files[CHANNEL] = ""
    if has_daemon:
        server.add_process(900, name="nvidia-imex")
    return server
