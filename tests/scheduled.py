"""A node whose timer checks built servers, for the tests of the timer and of the schedulers' hooks."""

import time
from pathlib import Path

from tests.builder import gpu_server
from tests.places import CHECKOUT

DEPLOY = CHECKOUT / "deploy"
PORT_DOWN = "rdma-port-down: mlx5_1: the port is down"


def server_that_is(condition):
    """With this machine's boot id and time, which the hooks compare with."""
    server = gpu_server(2)
    server.boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    server.files["/proc/stat"] = f"btime {int(time.time() - server.uptime)}\n"
    server.nccl_conf["NCCL_NET_GDR_LEVEL"] = "SYS"  # so that a port that is down gives one finding
    nic = server.nics[1]
    if condition == "down":
        nic.state = "DOWN"
    elif condition == "unreadable":
        server.files[f"{nic.pci.folder}/infiniband/{nic.name}/ports/1/state"] = "?"
    elif condition == "warning":
        nic.mtu = 1500
    elif condition == "without subnet manager":
        for each in server.nics:
            each.link_layer = "InfiniBand"
        nic.state = "INIT"
    else:
        assert condition == "healthy"
    return server


class Node:
    def __init__(self, hostcheck, folder, monkeypatch):
        self._hostcheck, self._folder, self._runs = hostcheck, folder, 0
        self.state, self.config = folder / "state", folder / "etc"
        self.config.mkdir()
        self.variables = {"HOSTCHECK_STATE_DIR": str(self.state), "HOSTCHECK_CONFIG_DIR": str(self.config)}
        monkeypatch.setenv("HOSTCHECK_STATE_DIR", str(self.state))
        monkeypatch.setattr("hostcheck.maintenance.PAUSE_FILE", str(self.config / "pause"))

    def tick(self, server, *options):
        """One run of the timer, on a server or a condition."""
        self._runs += 1
        server = server_that_is(server) if isinstance(server, str) else server
        return self._hostcheck("systemd", "check", "--from", server.write(self._folder / str(self._runs)), *options)
