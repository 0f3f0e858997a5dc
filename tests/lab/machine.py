"""The QEMU guest, and the channel to the agent in it."""

import contextlib
import json
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

from tests.lab.guest import RESET_HOSTCHECK, RESTORE_RAILS, START_WARM

HERE = Path(__file__).parent
_BOOT_PATIENCE = 600

# The NICs share a hub and nothing else, so the guest has no outside network.
_QEMU = """
qemu-system-x86_64 -accel tcg -M q35 -cpu qemu64 -m 2G -smp 2,sockets=2
-nodefaults -nic none -display none -serial file:console.log -kernel kernel -initrd initrd
-object memory-backend-ram,id=m0,size=1G -numa node,nodeid=0,cpus=0,memdev=m0
-object memory-backend-ram,id=m1,size=1G -numa node,nodeid=1,cpus=1,memdev=m1
-device intel-iommu
-device pxb-pcie,id=b0,bus_nr=0x40,numa_node=0,bus=pcie.0
-device pxb-pcie,id=b1,bus_nr=0x80,numa_node=1,bus=pcie.0
-device pcie-root-port,id=r0,bus=b0,chassis=1,x-speed=2_5,x-width=1
-device x3130-upstream,id=up,bus=r0
-device xio3130-downstream,id=d0,bus=up,chassis=2
-device xio3130-downstream,id=d1,bus=up,chassis=3
-device bochs-display,bus=d0,romfile=
-netdev hubport,id=n0,hubid=0 -device e1000e,bus=d1,netdev=n0,romfile=
-device pcie-root-port,id=r1,bus=b1,chassis=4,x-speed=8,x-width=8,disable-acs=on
-netdev hubport,id=n1,hubid=0 -device vmxnet3,bus=r1,netdev=n1,romfile=
-device pcie-root-port,id=r2,bus=b1,chassis=5
-device bochs-display,bus=r2,romfile=
-drive file=root.img,format=raw,if=none,id=root,snapshot=on -device virtio-blk-pci,drive=root,bus=pcie.0
-drive file=venv.img,format=raw,if=none,id=venv,snapshot=on -device virtio-blk-pci,drive=venv,bus=pcie.0
-fsdev local,id=share,path=share,security_model=none -device virtio-9p-pci,fsdev=share,mount_tag=share,bus=pcie.0
-device virtio-serial-pci,bus=pcie.0 -device virtserialport,chardev=agent,name=lab
"""
_KERNEL_OPTIONS = (
    "console=ttyS0 quiet intel_iommu=on iommu=pt systemd.wants=lab.service "
    "no_timer_check tsc=reliable systemd.default_device_timeout_sec=600 "  # for a busy machine
    "mitigations=off norandmaps init_on_alloc=0"  # for speed: QEMU translates code anew at each address
)


class Machine:
    def __init__(self, folder, channel):
        self.share = folder / "share"
        self._console = folder / "console.log"
        self._channel = channel
        self._replies = channel.makefile("rb")

    def ask(self, command, timeout):
        """The command's status (None if it ran out of time), output and errors."""
        try:
            self._channel.settimeout(timeout + 60)
            self._channel.sendall(json.dumps([command, timeout]).encode() + b"\n")
            return json.loads(self._replies.readline())
        except (OSError, ValueError) as error:
            console = self._console.read_text(errors="replace")[-3000:] if self._console.exists() else ""
            raise RuntimeError(f"the guest gave no answer to {command!r}. Its console:\n{console}") from error

    def reboot(self):
        """The rails are then as the guest's own units leave them."""
        (listening := self.share / "listening").unlink()
        self._channel.sendall(json.dumps(["sync; systemctl reboot --force --force", 60]).encode() + b"\n")
        deadline = time.monotonic() + _BOOT_PATIENCE
        while not listening.exists():
            assert time.monotonic() < deadline, self._console.read_text(errors="replace")[-3000:]
            time.sleep(0.2)
        assert self.ask(START_WARM, _BOOT_PATIENCE)[0] == 0


@contextlib.contextmanager
def boot(folder):
    subprocess.run([HERE / "build-guest", sys.executable, folder], check=True)
    shutil.copytree(HERE / "inside", folder / "share/inside")
    ours, theirs = socket.socketpair()
    # QEMU must not outlive a pytest that is killed.
    command = ["setpriv", "--pdeathsig", "KILL", *_QEMU.split(), "-append", _KERNEL_OPTIONS]
    command += ["-chardev", f"socket,id=agent,fd={theirs.fileno()}"]
    with ours, subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]) as qemu:
        theirs.close()
        try:
            machine = Machine(folder, ours)
            status, _, errors = machine.ask(f"{START_WARM}; {RESET_HOSTCHECK}; {RESTORE_RAILS}", _BOOT_PATIENCE)
            assert status == 0, f"the rails did not come up: {errors}"
            yield machine
        finally:
            qemu.kill()
            (folder / "venv.img").unlink()
