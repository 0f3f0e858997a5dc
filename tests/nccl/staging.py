"""Writes a built server (tests/builder.py) as files that a live host can mount, and that NCCL can read."""

import copy
import os
from pathlib import Path

PEERMEM = "/sys/module/nvidia_peermem"
PEERMEM_AT_OLD_PLACE = "/sys/kernel/mm/memory_peers/nv_mem/version"  # NCCL 2.22 looks only here.
NVIDIA_SMI = """#!/bin/sh
exec cat "{root}/commands/nvidia-smi_$(echo "$*" | tr ' ' _)"
"""


def as_host(server, name, number):
    """Return a copy of the server with this host name, whose addresses end in this number."""
    server = copy.deepcopy(server)
    server.hostname = name
    if PEERMEM not in server.files:
        server.files.setdefault(PEERMEM_AT_OLD_PLACE, "1.0\n")
    for nic in server.nics:
        if nic.address:
            nic.address = nic.address.replace(".10/", f".{number}/")
    return server


def write_server(server, root):
    server.write(root)
    for device in server.devices:
        _add_bus(root, device)
    for number in range(len(server.gpus)):
        (root / f"dev/nvidia{number}").touch()
    write_program(root / "bin/nvidia-smi", NVIDIA_SMI.format(root=root))


def write_program(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def _add_bus(root, device):
    """Add the links by which NCCL finds and recognises a PCI device. hostcheck reads neither."""
    Path(f"{root}{device.folder}/subsystem").symlink_to("/sys/bus/pci")
    bus = Path(f"{root}{device.folder}").parent / "pci_bus" / device.bdf[:7]
    link = root / "sys/class/pci_bus" / bus.name
    if not link.exists():
        bus.mkdir(parents=True)
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(os.path.relpath(bus, link.parent))
