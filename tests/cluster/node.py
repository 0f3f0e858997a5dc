"""The test cluster's one node, made up as a GPU server."""

import json
import shlex
import subprocess
import time
from pathlib import Path

from tests.artifacts import run
from tests.builder import gpu_server
from tests.places import CHECKOUT
from tests.serving import replace_file

SCRIPT = Path(__file__).parent / "cluster.sh"
NAME, ADDRESS = "node1", "192.0.2.1"
CONDITION = "HostcheckNodeFault"
CHART = "/share/chart"
_DRIVER = "/run/nvidia/driver"
# As the GPU Operator has it: outside the PATH, and of no use without its own library.
_NVIDIA_SMI = """#!/bin/sh
case $LD_PRELOAD in */run/nvidia/driver/usr/lib64/libnvidia-ml.so.1) ;; *) echo "no libnvidia-ml.so"; exit 12 ;; esac
cat "${0%/*}/$(echo nvidia-smi "$@" | tr ' ' _)"
"""


def eventually(condition, seconds=120):
    """The condition's first true value."""
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, "gave up waiting"
        time.sleep(0.5)
    return found


class Node:
    def __init__(self, folder):
        self._folder, self.share = folder, folder / "share"
        self.server = gpu_server(2, link_layer="InfiniBand")

    def script(self, command, *arguments):
        return run(SCRIPT, command, self._folder, *arguments)

    def attempt(self, command, text=None):
        argv = [SCRIPT, "exec", self._folder, "bash", "-ec", command]
        return subprocess.run(argv, input=text or "", capture_output=True, text=True)

    def run(self, command, text=None):
        ran = self.attempt(command, text)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout

    def get(self, what):
        return json.loads(self.run(f"kubectl get --output json {what}"))

    def create(self, *objects):
        self.run("kubectl create --filename -", "".join(map(json.dumps, objects)))

    def stage(self):
        """Covers the node's own sysfs, which no other process on this machine sees."""
        self.server.write(self.share / "server")
        (self.share / "nvidia-smi").write_text(_NVIDIA_SMI)
        self.run(f"""
            for part in bus class devices module; do mount --bind /share/server/sys/$part /sys/$part; done
            install -D -t {_DRIVER}/usr/bin /share/nvidia-smi /share/server/commands/nvidia-smi_*
            install -D /usr/lib/*/libz.so.1 {_DRIVER}/usr/lib64/libnvidia-ml.so.1
            echo NCCL_IB_DISABLE=1 >/etc/nccl.conf
            kubectl label node {NAME} nvidia.com/gpu.present=true""")
        run("cp", "--recursive", "--dereference", CHECKOUT / "deploy/helm/hostcheck", self.share / "chart")

    def set_port(self, nic, is_up):
        port = f"{self.share}/server/sys/class/infiniband/{nic}/ports/1"
        replace_file(f"{port}/phys_state", "5: LinkUp\n" if is_up else "2: Polling\n")
        replace_file(f"{port}/state", "4: ACTIVE\n" if is_up else "1: DOWN\n")

    def helm(self, verb, **values):
        values = {"interval": 1, "image": {"pullPolicy": "Never"}} | values
        options = "--namespace hostcheck --create-namespace --wait --timeout 180s --values -"
        self.run(f"helm {verb} hostcheck {CHART} {options}", json.dumps(values))

    def agent(self):
        pods = self.get("--namespace hostcheck pods --selector app.kubernetes.io/component=agent")["items"]
        (pod,) = (each for each in pods if "deletionTimestamp" not in each["metadata"])
        return pod

    def in_agent(self, *argv, text=None):
        name = self.agent()["metadata"]["name"]
        return self.attempt(f"kubectl --namespace hostcheck exec --stdin {name} -- {shlex.join(argv)}", text)

    def refresh_agent(self):
        """It looks for new processes once a minute, or when told to."""
        container = self.agent()["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
        self.run(f"ctr tasks kill --signal SIGHUP {container}")

    def fetch(self, route):
        """From the agent, with no help from the API server."""
        return self.run(f"busybox wget -q -O - http://{ADDRESS}:9817{route}")

    def conditions(self, node=NAME):
        return {each["type"]: each for each in self.get(f"node {node}")["status"].get("conditions", ())}

    def await_condition(self, status, reason):
        def matching():
            found = self.conditions().get(CONDITION, {})
            return found if (found.get("status"), found.get("reason")) == (status, reason) else None

        return eventually(matching)
