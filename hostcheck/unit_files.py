"""The systemd units, filled in for this installation, and the files that the timer writes."""

import os
import re
import sys
from collections.abc import Sequence

from hostcheck.collectors.errors import InputError

SERVICE, TIMER, SERVE = UNITS = ("hostcheck.service", "hostcheck.timer", "hostcheck-serve.service")
UNIT_FOLDER, STATE_FOLDER = "/etc/systemd/system", "/var/lib/hostcheck"
PACKAGED_FOLDER, PACKAGED_PROGRAM = "/usr/lib/systemd/system", "/usr/bin/hostcheck"
DROP_IN = "10-install.conf"  # before the override.conf of `systemctl edit`
REPORT, VERDICT, TEXTFILE = "report.json", "verdict", "hostcheck.prom"
# Where Debian's package and node_exporter's own examples look.
TEXTFILE_FOLDERS = ("/var/lib/prometheus/node-exporter", "/var/lib/node_exporter/textfile_collector")

_SHIPPED_PROGRAM = "/usr/local/bin/hostcheck"
_FOR_MSTLINK = "ReadWritePaths=-/tmp/mstflint_lockfiles\n"  # a line of the shipped units
_FOR_LLDP = "CapabilityBoundingSet=CAP_NET_RAW\nRestrictAddressFamilies=AF_PACKET\n"  # these add to the unit's own
_PACKAGE = os.path.dirname(__file__)


def own_program() -> list[str]:
    """Return the command that starts hostcheck through its interpreter, which works for a venv and the bundle."""
    return [sys.executable, *(["-I"] if sys.flags.isolated else []), "-m", "hostcheck"]


def render_units(
    program: Sequence[str], textfile_folder: str, listen: str | None, lldp: float | None = None
) -> dict[str, str]:
    options = {SERVICE: ["--textfile-dir", textfile_folder], SERVE: ["--listen", listen] if listen else []}
    if lldp:
        options[SERVICE] += ["--lldp", f"{lldp:g}"]
    units = {}
    for name in UNITS:
        with open(f"{_PACKAGE}/units/{name}", encoding="utf-8") as stream:
            units[name] = stream.read()
    for name, words in options.items():
        head, _, rest = units[name].partition(_SHIPPED_PROGRAM)
        command, _, tail = rest.partition("\n")
        # Variables are expanded in the arguments, but not in the program's path.
        arguments = (word.replace("$", "$$") for word in (*program[1:], *command.split(), *words))
        writable = f"ReadWritePaths={_quote(f'-{textfile_folder}')}\n" if name == SERVICE else ""
        listening = _FOR_LLDP if name == SERVICE and lldp else ""
        units[name] = f"{head}{' '.join(map(_quote, (program[0], *arguments)))}\n{writable}{listening}{tail}"
    return units


def render_drop_ins(textfile_folder: str, listen: str | None, lldp: float | None = None) -> dict[str, str]:
    """Return the drop-in files by their paths below the unit folder.

    They hold only what differs from the packaged units, which upgrades replace.
    """
    units, drop_ins = render_units([PACKAGED_PROGRAM], textfile_folder, listen, lldp), {}
    for name, differs in ((SERVICE, textfile_folder != STATE_FOLDER or lldp), (SERVE, listen)):
        if differs:
            lines = [
                line
                for line in units[name].replace(_FOR_MSTLINK, "").splitlines(True)
                if line.startswith(("ExecStart=", "ReadWritePaths="))
            ]
            if name == SERVICE and lldp:
                lines.append(_FOR_LLDP)
            drop_ins[f"{name}.d/{DROP_IN}"] = "[Service]\nExecStart=\n" + "".join(lines)
    return drop_ins


def textfile_folder_of(service: str) -> str | None:
    found = re.search(r'^ReadWritePaths="?-(.*?)"?$', service.replace(_FOR_MSTLINK, ""), re.MULTILINE)
    return found[1].replace("%%", "%") if found else None


def _quote(word: str) -> str:
    if not word.isprintable() or set(word) & set("\\\"'"):
        raise InputError(f"a systemd unit cannot hold {word}: it has a quote, a backslash or a control character")
    word = word.replace("%", "%%")
    return f'"{word}"' if " " in word else word
