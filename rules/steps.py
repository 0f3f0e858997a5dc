"""The steps that end a finding. A rule states them beside its words, and `hostcheck fix` makes a plan of them.

A finding that states none gets one step for hands, with its advice.
"""

import shlex
from enum import IntEnum
from typing import Literal, NamedTuple

Kind = Literal["change", "edit", "reboot", "hands"]


class Stage(IntEnum):
    """A plan takes them in this order, since each may need the one before."""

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
    text: str = ""  # for hands and reboots; empty for the finding's own advice

    @property
    def is_applied(self) -> bool:
        """By the script, and not by a person."""
        return self.kind in ("change", "edit")

    @property
    def command(self) -> str | None:
        """As it could be pasted into a shell."""
        if self.writes == "attribute":
            return f"echo {shlex.quote(self.content)} | tee {shlex.quote(self.path)}"
        return shlex.join(self.argv) or None


def change(stage: Stage, *argv: object, device: str = "", is_lost_at_boot: bool = True) -> Step:
    """One command, with no shell. Running it twice must do no harm."""
    return Step("change", stage, tuple(map(str, argv)), device=device, at_boot="script" if is_lost_at_boot else None)


def change_link(stage: Stage, netdev: str, *argv: object, drops_link: bool = True) -> Step:
    return change(stage, *argv, device=netdev)._replace(waits_for=f"/sys/class/net/{netdev}", drops_link=drops_link)


def write_attribute(stage: Stage, path: str, value: object, *, name: str = "", device: str = "") -> Step:
    """`name` is what the script's variable for the value is called."""
    # A folder in configfs is there only once someone makes it.
    waits_for = f"/sys/class/infiniband/{device}" if path.startswith("/sys/kernel/config/") else path
    return Step("edit", stage, (), path, "attribute", name, str(value), device, waits_for, at_boot="script")


def set_sysctl(*assignments: str, device: str = "") -> Step:
    """Each as `kernel.numa_balancing=0`, or with slashes where an interface's name is part of it."""
    return change(Stage.KERNEL, "sysctl", "-w", *assignments, device=device)._replace(at_boot="sysctl.d")


def load_module(name: str) -> Step:
    return change(Stage.MODULES, "modprobe", name)._replace(at_boot="modules-load.d")


def restart_service(unit: str, *, is_enabled: bool = False) -> Step:
    step = change(Stage.SERVICES, "systemctl", "restart", unit)
    return step._replace(at_boot=None if is_enabled else "enable")


def set_line(path: str, name: str, line: str) -> Step:
    """Puts `line` in the place of every line of the file that begins with `name=`."""
    return Step("edit", Stage.FILES, path=path, writes="line", name=name, content=line)


def write_file(path: str, content: str) -> Step:
    return Step("edit", Stage.FILES, path=path, writes="file", content=content)


RELOAD_UNITS = change(Stage.SERVICES, "systemctl", "daemon-reload", is_lost_at_boot=False)


def by_hand(text: str = "") -> Step:
    return Step("hands", Stage.BY_HAND, text=text)


def by_reboot(text: str = "") -> Step:
    return Step("reboot", Stage.BY_HAND, text=text)
