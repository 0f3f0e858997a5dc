"""A login node for a cluster, which reaches its hosts by the real sshd or through the real Slurm."""

import json
import os
import shlex
import subprocess
import time

from tests.nccl.staging import write_program

LOGIN_ADDRESS = "192.0.2.254"
SSHD_CONFIG = """
HostKey {folder}/key
AuthorizedKeysFile {folder}/key.pub
StrictModes no
UsePAM no
PidFile none
Banner {folder}/banner
SetEnv {variables}
"""
SLURM_CONFIG = """
ClusterName=test
SlurmctldHost=login({address})
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskProlog={folder}/exports
SlurmdParameters=config_overrides
MailProg=/bin/true
KillWait=1
JobRequeue=0
{nodes}
PartitionName=all Nodes=ALL Default=YES
"""


def wait_until(test, seconds=90):
    deadline = time.monotonic() + seconds
    while not test():
        assert time.monotonic() < deadline, "the wait timed out"
        time.sleep(0.2)


class Site:
    """Its daemons run in the cluster's namespaces, so they end with them."""

    def __init__(self, cluster, folder):
        self.cluster, self.folder = cluster, folder
        self._variables = {"PATH": f"{folder}/bin:{cluster.path}", "HOSTCHECK_STATE_DIR": f"{folder}/state"}
        addresses = {"localhost": "127.0.0.1", "login": LOGIN_ADDRESS} | {
            host.name: host.address for host in cluster.hosts
        }
        (folder / "hosts").write_text("".join(f"{address} {name}\n" for name, address in addresses.items()))
        cluster.switch.sh(f"hostname login; ip link set lo up; ip address add {LOGIN_ADDRESS}/24 dev switch")
        for namespaces in (cluster.switch, *cluster.hosts):
            namespaces.sh(f"mount --bind {folder}/hosts /etc/hosts; mount -t tmpfs -o mode=755 none /run")

    def start(self, namespaces, *words, **variables):
        """Start a program in the background."""
        settings = [f"{name}={value}" for name, value in variables.items()]
        command = shlex.join(["env", "--ignore-environment", *settings, *map(str, words)])
        namespaces.sh(f"{command} </dev/null >>{self.folder}/log 2>&1 &")

    def start_sshd(self):
        folder = self.folder
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
        (folder / "banner").write_text("Authorized use only.\n")
        (folder / "known").write_text(f"gpu-* {(folder / 'key.pub').read_text()}")
        options = f"-F /dev/null -i {folder}/key -o UserKnownHostsFile={folder}/known"
        write_program(folder / "bin/ssh", f'#!/bin/sh\nexec /usr/bin/ssh {options} "$@"\n')
        for host in self.cluster.hosts:
            variables = " ".join(f"{name}={value}" for name, value in (host.variables | {"HOME": folder}).items())
            (folder / host.name).write_text(SSHD_CONFIG.format(folder=folder, variables=variables))
            host.sh(f"mkdir /run/sshd; /usr/sbin/sshd -f {folder / host.name} -E {folder}/log")

    def start_slurm(self):
        folder, hosts = self.folder, self.cluster.hosts
        nodes = "\n".join(f"NodeName={host.name} NodeAddr={host.address} CPUs=2" for host in hosts)
        (folder / "slurm.conf").write_text(SLURM_CONFIG.format(folder=folder, address=LOGIN_ADDRESS, nodes=nodes))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # The staged /sys has no cgroups to detect.
        (folder / "munge.key").write_bytes(os.urandom(64))
        write_program(folder / "exports", f"#!/bin/sh\ncat {folder}/$SLURMD_NODENAME.exports\n")
        self._variables["SLURM_CONF"] = folder / "slurm.conf"
        files = {"socket": "munge", "key-file": "munge.key", "pid-file": "munge.pid", "seed-file": "munge.seed"}
        options = [f"--{option}={folder / name}" for option, name in files.items()]
        self.start(self.cluster.switch, "/usr/sbin/munged", "--foreground", "--force", *options)
        wait_until((folder / "munge").exists)
        self.start(self.cluster.switch, "slurmctld", "-D", **self._variables)
        for host in hosts:
            exports = "".join(f"export {name}={value}\n" for name, value in host.variables.items())
            (folder / f"{host.name}.exports").write_text(exports)
            (folder / f"spool-{host.name}").mkdir()
            self.start(host, "slurmd", "-D", "-N", host.name, **self._variables)
        wait_until(lambda: self.run("sinfo", "--noheader", "--format=%T").strip() == "idle", seconds=30)

    def run(self, *words):
        """Run a command on the login node, and return its output."""
        settings = [f"{name}={value}" for name, value in self._variables.items()]
        command = [*self.cluster.switch.enter, "env", "--ignore-environment", "--chdir", self.folder, *settings, *words]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        print(done.stderr)
        return done.stdout

    def submit(self, script, tasks_per_host):
        """Submit a batch job for all hosts, and return its number."""
        size = (f"--nodes={len(self.cluster.hosts)}", f"--ntasks-per-node={tasks_per_host}")
        return self.run("sbatch", "--parsable", *size, "--output=job-%j.out", "--wrap", script).strip()

    def job(self, *arguments):
        """Return the JSON of `hostcheck job`."""
        return json.loads(self.run("hostcheck", "job", *arguments, "--format", "json"))
