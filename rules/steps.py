"""The steps that fix a finding. A rule states them beside its advice, and `hostcheck fix` makes a plan of them.

A finding that states no step gets one manual step, which shows its advice. The advice is never parsed.
"""

import shlex
from enum import IntEnum
from typing import Literal, NamedTuple

Kind = Literal["change", "edit", "reboot", "hands"]


class Stage(IntEnum):
    """A plan runs its steps in the order of their stages, because each stage may need the one before."""

    MODULES = 1
    PCI = 2
    LINKS = 3
    MTU = 4
    QOS = 5
    DSCP_TABLE = 6
    CLASS = 7
    ECN = 8
    NOTIFICATIONS = 9
    KERNEL = 10
    FILES = 11
    SERVICES = 12
    BY_HAND = 13


class Step(NamedTuple):
    """One thing to do: run a command (`change`), write a file (`edit`), do manual work (`hands`), or reboot."""

    kind: Kind
    stage: Stage
    argv: tuple[str, ...] = ()
    path: str = ""
    # An edit writes a kernel attribute, a whole file, or the line that sets `name`. An empty line removes it.
    writes: Literal["attribute", "file", "line", ""] = ""
    name: str = ""
    content: str = ""
    device: str = ""  # the word in `argv` or `path` that a loop over equal devices replaces
    waits_for: str = ""  # at boot, the path that shows that the device is there
    drops_link: bool = False
    needs_idle_gpus: bool = False
    # What brings it back after a boot. None if it lasts, or is not wanted then.
    at_boot: Literal["script", "sysctl.d", "modules-load.d", "enable"] | None = None
    text: str = ""  # what a person must do; if it is empty, the finding's advice says it
    locates_affected: bool = False  # the plan also says where the affected cards are

    @property
    def is_applied(self) -> bool:
        """True if the script does this step, and False if a person must."""
        return self.kind in ("change", "edit")

    @property
    def command(self) -> str | None:
        """The step as a shell command that can be pasted, or None if it has no such form."""
        if self.writes == "attribute":
            return f"echo {shlex.quote(self.content)} | tee {shlex.quote(self.path)}"
        return shlex.join(self.argv) or None

    def as_manual(self) -> "Step":
        """Return this step as one that the plan only lists, for a change that is not safe to make unattended."""
        return Step("hands", Stage.BY_HAND, self.argv, device=self.device) if self.is_applied else self


def change(stage: Stage, *argv: object, device: str = "", is_lost_at_boot: bool = True) -> Step:
    """Run one command, with no shell. Running it twice must do no harm."""
    return Step("change", stage, tuple(map(str, argv)), device=device, at_boot="script" if is_lost_at_boot else None)


def change_link(stage: Stage, netdev: str, *argv: object, drops_link: bool = True) -> Step:
    """Run one command that changes a network interface."""
    return change(stage, *argv, device=netdev)._replace(waits_for=f"/sys/class/net/{netdev}", drops_link=drops_link)


def write_attribute(stage: Stage, path: str, value: object, *, name: str = "", device: str = "") -> Step:
    """Write a value to a file of the kernel. `name` names the script's variable for the value."""
    # A folder in configfs is there only once someone makes it.
    waits_for = f"/sys/class/infiniband/{device}" if path.startswith("/sys/kernel/config/") else path
    return Step("edit", stage, (), path, "attribute", name, str(value), device, waits_for, at_boot="script")


def set_sysctl(*assignments: str, device: str = "") -> Step:
    """Set kernel parameters, given as `kernel.numa_balancing=0`, or with slashes if they name an interface."""
    return change(Stage.KERNEL, "sysctl", "-w", *assignments, device=device)._replace(at_boot="sysctl.d")


def load_module(name: str) -> Step:
    """Load a kernel module."""
    return change(Stage.MODULES, "modprobe", name)._replace(at_boot="modules-load.d")


def restart_service(unit: str, *, is_enabled: bool = False) -> Step:
    """Restart a systemd unit. Unless it is known to be enabled, `--persist` enables it."""
    step = change(Stage.SERVICES, "systemctl", "restart", unit)
    return step._replace(at_boot=None if is_enabled else "enable")


def set_line(path: str, name: str, line: str) -> Step:
    """Replace the lines of a file that begin with `name=` by `line`. An empty `line` removes them."""
    return Step("edit", Stage.FILES, path=path, writes="line", name=name, content=line)


def write_file(path: str, content: str) -> Step:
    """Create or replace a whole file."""
    return Step("edit", Stage.FILES, path=path, writes="file", content=content)


RELOAD_UNITS = change(Stage.SERVICES, "systemctl", "daemon-reload", is_lost_at_boot=False)


def by_hand(text: str = "") -> Step:
    """Ask a person to do what `text` says, or else what the finding's advice says."""
    return Step("hands", Stage.BY_HAND, text=text)


def show_addresses(netdev: str) -> Step:
    """Ask a person to follow the finding's advice, with the command that lists an interface's IP addresses."""
    return Step("hands", Stage.BY_HAND, ("ip", "address", "show", "dev", netdev), device=netdev)


# A switch or a riser has no slot or serial number of its own, so a person finds it by the cards behind it.
AT_PCIE_LINK = Step("hands", Stage.BY_HAND, locates_affected=True)

# The advice cannot take effect without a reboot or a power cycle. A reboot that is only one option is a manual step.
REBOOT = Step("reboot", Stage.BY_HAND)
