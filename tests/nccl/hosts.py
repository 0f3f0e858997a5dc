"""Hosts that run the real NCCL. Each has its own name, network, processes and /dev/shm, and one switch joins them."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.nccl.staging import as_host, write_program, write_server

SYSTEM_LIBRARIES = "/usr/lib/x86_64-linux-gnu"
HOSTCHECK = Path(sys.executable).with_name("hostcheck")
RANK_PROGRAM = Path(__file__).with_name("rank.py")
# The stand-in kernel knows only this algorithm and this protocol.
RINGS_ONLY = {"NCCL_ALGO": "Ring", "NCCL_PROTO": "Simple"}
# The stand-in verbs move no bytes, so a job over RDMA only connects. Small buffers make that quick.
CONNECT_ONLY = {"STANDIN_NO_KERNEL": 1, "NCCL_BUFFSIZE": 1 << 16, "NCCL_SOCKET_RETRY_CNT": 3}
SSH = """#!/bin/sh
# Skips ssh's options, and runs the rest on the first host that it knows.
for word; do
    shift
    host="{folder}/${{word#*@}}/shell"
    [ -x "$host" ] || continue
    [ "$1" = -- ] && shift
    exec "$host" "$*"
done
echo "ssh: Could not resolve hostname" >&2
exit 255
"""


def _child_of(pid):
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())


class Namespaces:
    """Private namespaces. Their first process reads a pipe, so all in them ends even if the test run is killed."""

    def __init__(self):
        command = ["unshare", "--mount", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc", "cat"]
        self._keeper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self._keeper.stdin.write(b"\n")
        assert self._keeper.stdout.readline(), "These tests need root."
        self.pid = _child_of(self._keeper.pid)
        self.enter = ["nsenter", "--mount", "--net", "--uts", "--pid", "--target", str(self.pid)]

    def sh(self, script):
        """Run a script in the namespaces, and return its output. It must succeed."""
        done = subprocess.run([*self.enter, "sh", "-ec", script], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def close(self):
        self._keeper.communicate()


class Host(Namespaces):
    """A live host with the /sys, /dev, interfaces, nvidia-smi and nccl.conf of a built server."""

    def __init__(self, cluster, server, number, has_verbs, nvlinks):
        super().__init__()
        self.name, self.address = f"gpu-{number:02}", f"192.0.2.{number}"
        self.server, self.root = as_host(server, self.name, number), cluster.folder / self.name
        self._switch = cluster.switch
        self.variables = {
            "PATH": f"{self.root}/bin:{cluster.path}",
            "LD_LIBRARY_PATH": cluster.libraries,
            "HOSTCHECK_STATE_DIR": self.root / "state",
            "STANDIN_NVLINKS": nvlinks,
        }
        self.server.nccl_conf = RINGS_ONLY | self.server.nccl_conf
        write_server(self.server, self.root)
        write_program(self.root / "shell", f'#!/bin/sh\nexec {shlex.join(self.command("sh", "-c"))} "$1"\n')
        self._mount(cluster.libraries / "verbs" if has_verbs else None)
        self.plug("eno1", f"{self.address}/24")
        for nic in self.server.nics:
            if nic.state == "ACTIVE" and nic.address:
                self.plug(nic.netdev, nic.address)

    def _mount(self, verbs):
        self.sh(f"""
            hostname {self.name}; ip link set lo up; cd {self.root}
            mkdir -p dev/shm; cp -a /dev/null /dev/zero /dev/urandom dev; mount -t tmpfs none dev/shm
            mount --rbind dev /dev; mount --bind sys /sys
            mount --bind proc/driver /proc/driver; mount --bind proc/cpuinfo /proc/cpuinfo
            mount -t overlay -o lowerdir=etc:/etc none /etc""")
        if verbs:
            self.sh(f"mount -t overlay -o lowerdir={verbs}:{SYSTEM_LIBRARIES} none {SYSTEM_LIBRARIES}")

    def plug(self, interface, address):
        """Add an interface with this address, and connect it to the switch."""
        port = ["up", "master", "switch", "type", "veth", "peer", "name", interface, "netns", str(self.pid)]
        subprocess.run(["nsenter", "--net", "--target", str(self._switch.pid), "ip", "link", "add", *port], check=True)
        self.sh(f"ip link set {interface} addrgenmode none up; ip address add {address} dev {interface}")

    def command(self, *words, **variables):
        """Return a command line that runs on this host, with its variables and these. None unsets a variable."""
        settings = [f"{name}={value}" for name, value in (self.variables | variables).items() if value is not None]
        return [*self.enter, "env", "--ignore-environment", *settings, *map(str, words)]

    def hostcheck(self, *arguments, **variables):
        """Run hostcheck on this host, and return its JSON."""
        return _json_of(self.command(HOSTCHECK, *arguments, "--format", "json", **variables))


class Job:
    """One rank (rank.py) for each GPU of each host. The ranks stay alive after their last all-reduce."""

    def __init__(self, folder, hosts, arguments, variables, arguments_of):
        folder.mkdir()
        places = [(host, gpu) for host in hosts for gpu in range(len(host.server.gpus))]
        self.logs = [folder / f"rank{rank}.log" for rank in range(len(places))]
        self.processes = []
        for rank, (host, gpu) in enumerate(places):
            place = {"RANK": rank, "LOCAL_RANK": gpu, "LOCAL_WORLD_SIZE": len(host.server.gpus)}
            shared = {"WORLD_SIZE": len(places), "ID_FILE": folder / "id", "NCCL_DEBUG": "INFO"}
            words = [sys.executable, "-S", RANK_PROGRAM, *arguments, *arguments_of.get(rank, ())]
            with self.logs[rank].open("w") as log:
                command = host.command(*words, **place | shared | variables)
                self.processes.append(subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log))

    def log(self, *ranks):
        """Return the output of these ranks, or of all."""
        return "".join(self.logs[rank].read_text() for rank in ranks or range(len(self.logs)))

    def reaches(self, step, *ranks, seconds=120):
        """Wait until these ranks, or all, are "joined" or "done". Return False if a rank fails or time runs out."""
        deadline = time.monotonic() + seconds
        while self.log(*ranks).count(f'"step": "{step}"') < len(ranks or self.logs):
            if time.monotonic() > deadline or any(process.poll() is not None for process in self.processes):
                return False
            time.sleep(0.05)
        return True

    def pid(self, rank):
        """Return a rank's pid, as its own host numbers it."""
        status = Path(f"/proc/{_child_of(self.processes[rank].pid)}/status").read_text()
        return int(next(line for line in status.splitlines() if line.startswith("NSpid")).split()[-1])

    def signal(self, rank, number):
        os.kill(_child_of(self.processes[rank].pid), number)

    def end(self):
        """Kill the ranks of a job in which all are still running."""
        for rank, process in enumerate(self.processes):
            self.signal(rank, signal.SIGKILL)
            process.wait()


class Cluster:
    """A switch, the hosts on it, and their jobs. An `ssh` on every PATH reaches the hosts by name."""

    def __init__(self, folder, libraries):
        self.folder, self.libraries = folder, libraries
        self.path = f"{folder}/bin:/usr/bin:/usr/sbin"
        self.hosts, self.jobs = [], []
        write_program(folder / "bin/ssh", SSH.format(folder=folder))
        (folder / "bin/hostcheck").symlink_to(HOSTCHECK)
        self.switch = Namespaces()
        self.switch.sh("ip link add switch up type bridge")

    def add(self, server, count=2, has_verbs=True, nvlinks=18):
        """Start hosts that are copies of a built server, and return them. They are named gpu-01, gpu-02 and so on."""
        for _ in range(count):
            self.hosts.append(Host(self, server, len(self.hosts) + 1, has_verbs, nvlinks))
        return self.hosts[-count:]

    def start(self, *arguments, variables=None, arguments_of=None):
        """Start a job on all hosts. `arguments` go to rank.py, and `arguments_of` maps a rank to more of them."""
        folder = self.folder / f"job{len(self.jobs)}"
        self.jobs.append(Job(folder, self.hosts, arguments, variables or {}, arguments_of or {}))
        return self.jobs[-1]

    def hostcheck(self, *arguments):
        """Run hostcheck as on a login node, which reaches the hosts by ssh, and return its JSON."""
        variables = [f"PATH={self.path}", f"HOSTCHECK_STATE_DIR={self.folder}/state"]
        return _json_of(["env", "--ignore-environment", *variables, HOSTCHECK, *arguments, "--format", "json"])

    def close(self):
        ranks = [process for job in self.jobs for process in job.processes]
        for process in ranks:
            process.send_signal(signal.SIGCONT)  # nsenter stops with its child, and would then never collect it.
        for namespaces in (*self.hosts, self.switch):
            namespaces.close()
        for process in ranks:
            process.wait()


def _json_of(command):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def alarms(report):
    """Return a report's alarms by rule. The real CPUs are not the staged ones, so the rule about them is left out."""
    found = {each["rule"]: each for each in report["findings"] if each["severity"] != "info"}
    found.pop("process-numa-mismatch", None)
    return found
