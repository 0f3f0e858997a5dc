"""What a test can do in the guest, and the guest's hardware."""

import json
import shlex
from typing import NamedTuple

PATIENCE = 240  # seconds; emulation on a busy machine is slow
RESTORE_RAILS = "bash -e /mnt/inside/rails.sh"
# Emulation on a busy machine would pass for a driver that hangs.
RESET_HOSTCHECK = """rm -rf /etc/hostcheck /var/lib/hostcheck /home/plain/.local
mkdir -p /etc/hostcheck/conf.d; echo 'run.deadline = 200' >/etc/hostcheck/conf.d/lab.toml"""
START_WARM = """mkdir /run/warm; mkfifo /run/warm/{request,status}
setsid --fork /opt/hostcheck/bin/python /mnt/inside/warm.py &>/dev/console"""


class Rail(NamedTuple):
    name: str
    netdev: str
    bdf: str
    address: str


RAIL0 = Rail("rxe0", "enp68s0", "0000:44:00.0", "192.0.2.1")  # e1000e, node 0
RAIL1 = Rail("rxe1", "enp129s0", "0000:81:00.0", "198.51.100.1")  # vmxnet3, node 1
GPU0 = "0000:43:00.0"  # on RAIL0's switch
GPU1 = "0000:82:00.0"  # on RAIL1's host bridge
ROOT_PORT = "0000:40:00.0"  # above that switch


class Ran(NamedTuple):
    status: int
    out: str
    err: str


class Guest:
    """One test's use of the guest. What it stages is undone when it ends."""

    def __init__(self, machine):
        self.share = machine.share  # the guest's /mnt
        self._machine = machine
        self._undoings = []

    def run(self, command, *, check=True, user=None, timeout=PATIENCE):
        """Runs `bash -e`, as root unless `user` is "plain". With `check`, any status but 0 fails the test."""
        if user:
            become = f"setpriv --reuid {user} --regid {user} --init-groups env HOME=/home/{user}"
            command = f"{become} bash -ec {shlex.quote(command)}"
        ran = Ran(*self._machine.ask(command, timeout))
        assert ran.status is not None, f"no end to {command} in {timeout} s\n{ran.out}\n{ran.err}"
        assert ran.status == 0 or not check, f"status {ran.status} from {command}\n{ran.out}\n{ran.err}"
        return ran

    def report(self, arguments="run", *, user=None, cold=False):
        """The JSON that a hostcheck command prints, whatever it finds. With `cold`, it is a process of its own."""
        command = f"hostcheck {arguments} --format json"
        is_warm = arguments.split()[0] in ("run", "nccl", "qos") and not (cold or user)
        ran = self.run(_warm(command) if is_warm else command, check=False, user=user)
        assert ran.status in (0, 1, 2) and ran.out, ran.err
        return json.loads(ran.out)

    def facts(self, *sections, user=None, prefix=""):
        """Sections of a live `Host`, as JSON: a fact is its value, or else {"unknown": why}."""
        command = f"{prefix} /opt/hostcheck/bin/python /mnt/inside/facts.py {' '.join(sections)}"
        return json.loads(self.run(command if user or prefix else _warm(command), user=user).out)

    def start_rank(self, *options, variables="", prefix=""):
        """Starts one rank of a job on two hosts, and gives its pid. inside/rank.py has the options."""
        self.stage("[ -e /dev/nvidia0 ] || mknod -m 666 /dev/nvidia0 c 1 3", "rm -f /dev/nvidia0")
        log = self.run("mktemp").out.strip()
        ranks = f"RANK=0 LOCAL_RANK=0 WORLD_SIZE=2 LOCAL_WORLD_SIZE=1 MASTER_ADDR={log} {variables}"
        pid = self.start(f"exec {prefix} env {ranks} python3 /mnt/inside/rank.py {' '.join(options)}", log)
        self.wait_for(f"grep -q ready {log} || [ ! -e /proc/{pid} ]")
        assert self.run(f"cat {log}").out == "ready\n"
        return pid

    def defer(self, command):
        """Runs a command when the test ends, the last one first."""
        self._undoings.append(command)

    def stage(self, command, undo=RESTORE_RAILS):
        self.defer(undo)
        return self.run(command)

    def start(self, command, log="/dev/null"):
        """Starts a command in the background, until the test ends. Gives its pid."""
        pid = int(self.run(f"setsid bash -ec {shlex.quote(command)} >{log} 2>&1 & echo $!").out)
        self.defer(f"kill -KILL -- -{pid} 2>/dev/null || true; while [ -e /proc/{pid} ]; do sleep 0.1; done")
        return pid

    def wait_for(self, condition, timeout=PATIENCE):
        self.run(f"until {condition}; do sleep 0.3; done", timeout=timeout)

    def write(self, path, text):
        self.run(f'mkdir -p "$(dirname {path})"; printf %s {shlex.quote(text)} >{path}')

    def configure(self, text):
        self.write("/etc/hostcheck/config.toml", text)

    def cover(self, path, text):
        """Mounts a file with this text over one of the kernel's."""
        made = f"file=$(mktemp); chmod 644 $file; echo {shlex.quote(text)} >$file"
        self.stage(f"{made}; mount --bind $file {path}", f"! mountpoint -q {path} || umount {path}")

    def add_gpu(self, bdf=GPU0):
        """Makes an emulated display read as an H100. It gets a driver, since a GPU with none is a fault."""
        driver, device = "/sys/bus/pci/drivers/pci-pf-stub", f"/sys/bus/pci/devices/{bdf}"
        claim = f"[ -e {driver} ] || modprobe pci-pf-stub; echo pci-pf-stub >{device}/driver_override"
        self.run(f"{claim}; [ -e {driver}/{bdf} ] || echo {bdf} >{driver}/bind")
        for name, value in {"vendor": "0x10de", "device": "0x2330", "class": "0x030200"}.items():
            self.cover(f"/sys/bus/pci/devices/{bdf}/{name}", value)

    def log(self, message):
        """Writes to the kernel's log, which cannot be emptied for readers of /dev/kmsg, only overwritten."""
        flood = "[os.write(1, b'<7>' + b'.' * 900 + b'\\n') for _ in range(300)]"
        overwrite = f'sysctl -q kernel.printk_devkmsg=on; python3 -c "import os; {flood}" >/dev/kmsg'
        self.stage(f"echo {shlex.quote(f'<7>{message}')} >/dev/kmsg", overwrite)

    def reboot(self):
        """Files stay, and all else that was staged is gone."""
        self._machine.reboot()

    def tidy(self):
        failed = [ran for each in reversed(self._undoings) if (ran := self.run(each, check=False)).status]
        self.run(RESET_HOSTCHECK)
        assert not failed


def _warm(command):
    return f"cd /run/warm; echo {shlex.quote(command)} >request; read code <status; cat out; cat err >&2; exit $code"


def findings(report, rule):
    return [finding for finding in report["findings"] if finding["rule"] == rule]


def check_of(report, rule):
    return next(check for check in report["checks"] if check["rule"] == rule)
