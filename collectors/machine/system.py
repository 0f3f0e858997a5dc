"""What kind of machine this is, and its time."""

import re
import zlib
from typing import NamedTuple

from hostcheck.collectors.fact import Cause, Fact, Known, Unknown, first_known
from hostcheck.collectors.machine.tools.collect_env import COLLECT_ENV
from hostcheck.collectors.sources.account import InputAccount, read_account
from hostcheck.collectors.sources.base import Source, keep_lines
from hostcheck.collectors.sources.vantage import Vantage, read_vantage

BOOTING = "the host has only just booted"
_GUEST_MAKERS = ("QEMU", "KVM", "VMware", "Virtual Machine", "HVM domU", "OpenStack", "Google Compute Engine")
_CONTAINER_FILES = (
    "/.dockerenv",
    "/run/.containerenv",
    "/.singularity.d",
    "/run/systemd/container",
    "/var/run/secrets/kubernetes.io",
)
_HOST_PID_NAMESPACE = "pid:[4026531836]"  # the kernel fixes this number

# By vendor. Intel's X series, which ends in X or XE, and AMD's Threadripper have the root complex of a server.
_DESKTOP_CPUS = {"GenuineIntel": r"Core\(TM\)(?!.*\dXE?\b)|Pentium|Celeron", "AuthenticAMD": r"Ryzen(?! Threadripper)"}


class DesktopCpu(NamedTuple):
    """A CPU for desktops or laptops, whose makers do not promise traffic between its PCIe root ports."""

    name: str
    is_intel: bool


class System(NamedTuple):
    hostname: Fact[str]
    kernel: Fact[str]
    iommu_options: Fact[str]  # those on the kernel's command line
    is_guest: Fact[bool]
    product: Fact[str]
    bios: Fact[str]
    has_mlnx_qos: bool
    input: InputAccount
    in_container: bool = False  # hostcheck itself runs in one, and sees its files
    vantage: Vantage = Vantage()
    desktop_cpu: DesktopCpu | None = None  # None for any other CPU, and where the input does not name it


class Clock(NamedTuple):
    boot_id: Fact[str]
    uptime: Fact[float]
    boot_time: Fact[int]

    @property
    def now(self) -> float | None:
        """Unix time on the host, when it was read."""
        return self.boot_time.value + self.uptime.value if self.boot_time.known and self.uptime.known else None

    def is_booting(self, grace_seconds: float) -> bool:
        return self.uptime.known and self.uptime.value < grace_seconds


def read_system(source: Source) -> System:
    product = source.attribute("/sys/class/dmi/id/product_name")
    vantage, cpu = read_vantage(source), read_first_cpu(source)
    reported = source.stored(COLLECT_ENV)
    return System(
        hostname=source.hostname(),
        kernel=first_known(
            source.attribute("/proc/sys/kernel/osrelease"), lambda: reported.map(lambda found: found.kernel.value)
        ),
        iommu_options=source.text("/proc/cmdline", lambda text: " ".join(re.findall(r"\S*iommu\S*", text))),
        is_guest=first_known(_is_guest(cpu, product), lambda: reported.map(lambda found: found.is_guest.value)),
        product=product,
        bios=source.attribute("/sys/class/dmi/id/bios_version"),
        has_mlnx_qos=any(name.startswith("mlnx_qos") for name in source.stored_commands())
        or any(source.exists(f"{folder}/mlnx_qos").assuming(False) for folder in ("/usr/bin", "/usr/sbin")),
        input=read_account(source),
        in_container=not vantage.has_host_root and _is_in_container(source),
        vantage=vantage,
        desktop_cpu=_desktop_cpu(cpu.assuming({})),
    )


def read_first_cpu(source: Source) -> Fact[dict[str, str]]:
    """Return the first CPU's vendor, model name and flags, by their names in /proc/cpuinfo."""

    def fields(text: str) -> dict[str, str]:
        pairs = (line.partition(":") for line in reversed(text.splitlines()))
        return {name.strip(): value.strip() for name, _, value in pairs}

    keep = keep_lines("flags", "Features", "vendor_id", "model name")
    return source.text("/proc/cpuinfo", keep, limit=8192).map(fields)


def _desktop_cpu(cpu: dict[str, str]) -> DesktopCpu | None:
    vendor, name = cpu.get("vendor_id", ""), cpu.get("model name", "")
    is_desktop = vendor in _DESKTOP_CPUS and re.search(_DESKTOP_CPUS[vendor], name)
    return DesktopCpu(name, vendor == "GenuineIntel") if is_desktop else None


def read_clock(source: Source) -> Clock:
    return Clock(
        boot_id=source.attribute("/proc/sys/kernel/random/boot_id"),
        uptime=source.attribute("/proc/uptime").map(lambda text: _within_reason(float(text.split()[0]))),
        boot_time=source.text("/proc/stat", keep_lines("btime ")).map(
            lambda text: int(_within_reason(int(text.split()[1])))
        ),
    )


def _within_reason(seconds: float) -> float:
    if not 0 <= seconds < 1e10:
        raise ValueError(seconds)
    return seconds


def _is_in_container(source: Source) -> bool:
    if any(source.exists(path).or_none() for path in _CONTAINER_FILES):
        return True
    # enroot leaves no marker file, and shares every namespace but the mounts.
    own, first = (source.link(f"/proc/{pid}/ns/mnt").or_none() for pid in ("self", "1"))
    if own and first and own != first and not _has_the_hosts_root(source):
        return True
    has_own_pids = source.link("/proc/self/ns/pid").or_none() not in (None, _HOST_PID_NAMESPACE)
    return has_own_pids and source.attribute("/proc/1/comm").or_none() not in (None, "systemd", "init")


def _has_the_hosts_root(source: Source) -> bool:
    """Return whether this process has the host's root file system.

    A confined systemd service has mounts of its own too, but on the same root.
    """

    def checksum_of_root(mounts: str) -> str:
        """Return only a checksum of the root mount, because a container's folder may name its user."""
        roots = re.findall(r"(?m)^\d+ \d+ (\d+:\d+ \S+) / ", mounts)
        return mounts if mounts.isdecimal() else str(zlib.crc32(roots[-1].encode()))

    own, first = (source.text(f"/proc/{pid}/mountinfo", checksum_of_root).or_none() for pid in ("self", "1"))
    return own is not None and own == first


def _is_guest(cpu: Fact[dict[str, str]], product: Fact[str]) -> Fact[bool]:
    if "flags" in cpu.assuming({}):
        return cpu.map(lambda fields: "hypervisor" in fields["flags"].split())
    # Only x86 has that flag.
    if any(maker in product.assuming("") for maker in _GUEST_MAKERS):
        return Known(True, product.origin)
    if "Features" in cpu.assuming({}):
        return product.map(lambda _: False)
    return Unknown(cpu.origin, cpu.cause or cpu.why or Cause.MALFORMED)
