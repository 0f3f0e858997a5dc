"""What earlier runs saw."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from hostcheck.collectors.machine.tools.dmesg import KernelEvent

MIN_BASELINE_AGE = 10.0  # seconds; over less, one burst looks like a rate


class Sample(NamedTuple):
    boot_id: str
    uptime: float
    counts: Mapping[str, Mapping[str, int]]  # by owner and raw counter name


class SeenDevice(NamedTuple):
    kind: Literal["gpu", "nic"]  # NICs are remembered only if they were fabric NICs
    bdf: str
    name: str
    gbps: float | None = None  # the best rate that a NIC has had


class Offence(NamedTuple):
    """An episode of a hardware fault on one device."""

    time: float  # Unix time
    rule: str
    what: str
    label: str  # the device's name for people
    ids: tuple[str, ...]


class History(NamedTuple):
    baseline: Sample | None = None
    why_no_baseline: str = "no earlier reading (use --sample 10, or run again)"
    devices: tuple[SeenDevice, ...] = ()
    # By PCI address, the kernel's time stamp of the last event that `ack` has cleared. "" stands for every device.
    acknowledged: Mapping[str, float] = {}
    logged: tuple[KernelEvent, ...] = ()  # in this boot, which the kernel's log may have lost since
    is_first_run: bool = True  # no earlier run has judged this boot's counters lately
    offenders: Mapping[str, tuple[Offence, ...]] = {}  # by PCI address, the devices that keep failing
