"""Reads NCCL's and RCCL's settings as the libraries do: the environment first, then the conf files."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hostcheck.collectors.fact import Cause, Fact, Known, Unseen, derive
from hostcheck.collectors.job.process import MAX_VARIABLES, Process, is_kept_variable
from hostcheck.collectors.job.process_root import ProcessRoot
from hostcheck.collectors.libraries import CURRENT, NCCL, Library, Switch, Version

_MAX_VALUE_BYTES = 1023
MAX_CONF_BYTES = 64 << 10
_MAX_PASSWD_BYTES = 8 << 20


class Setting(NamedTuple):
    name: str
    value: str
    origin: str
    file: str | None = None  # None: the environment

    @property
    def topic(self) -> str:
        """A finding that has this setting as evidence gets it as a topic."""
        return self.name

    def __str__(self) -> str:
        return f"{self.name}={self.value} ({self.origin})"


class Settings(NamedTuple):
    values: Mapping[str, Setting]
    system_file: str
    overridden: tuple[Setting, ...] = ()  # definitions that came after the first
    unread: tuple[Setting, ...] = ()  # those in the library's `ignored_conf_file`
    is_partial: bool = False  # the process has blanked its variables, and `values` are only those that it inherited
    library: Library = NCCL

    def text(self, name: str) -> str | None:
        """Return a setting's value, or None if it is not set. Raises Unseen if that cannot be known."""
        if self.is_partial and name and name not in self.values:
            raise Unseen(name, Cause.OVERWRITTEN)
        return self.known_text(name)

    def known_text(self, name: str) -> str | None:
        return self.values[name].value if name in self.values else None

    def integer(self, name: str, default: int) -> int:
        return parse_integer(self.text(name) or "", default)

    def switched(self, *switches: Switch) -> Setting | None:
        """Return the first setting that is known to have one of these switches' values."""
        for name, values in switches:
            if name in self.values and re.fullmatch(values, self.values[name].value, re.DOTALL):
                return self.values[name]
        return None


def parse_integer(text: str, default: int) -> int:
    """Parse a number as C's strtoll does with base 0: `true` is 0, and `010` is 8."""
    if not text:
        return default
    if not (match := re.match(r"[ \t-\r]*([+-]?)(0[xX][0-9a-fA-F]+|0[0-7]*|[1-9][0-9]{0,30})", text)):
        return 0
    digits = match[2].lower()
    value = int(match[1] + digits, 16 if digits.startswith("0x") else 8 if digits.startswith("0") else 10)
    return value if -(1 << 63) <= value < 1 << 63 else default


def parse_conf(text: str, path: str, version: Version = CURRENT) -> Iterator[Setting]:
    """Yield every definition in order, even those with odd names. Like NCCL, this trims and unquotes nothing."""
    for number, line in enumerate(text.split("\n"), 1):
        name, equals, value = (line.removesuffix("\r") if version >= (2, 30, 3) else line).partition("=")
        if equals and name and not name.startswith("#"):
            value = value.encode()[:_MAX_VALUE_BYTES].decode(errors="ignore")
            yield Setting(name, value, f"{path}, line {number}", path)


def read_settings(
    root: ProcessRoot, process: Process, extra: Mapping[str, str], library: Library, version: Version
) -> Fact[Settings]:
    """Return the settings of a process. `extra` holds variables to treat as if the process had them."""
    name = library.conf_file
    where = f"environment of process {process.pid}" if process.pid else "environment"

    def conf(path: str) -> list[Setting]:
        text = root.text(path, keep_settings, MAX_CONF_BYTES).if_absent("")
        # NCCL passes over a file that it may not read, and our own process is the one in question.
        if text.cause is Cause.NEEDS_ROOT and process.pid is None:
            text = Known("", path)
        return list(parse_conf(text.value, path, version))

    def settings() -> Settings:
        found = [Setting(key, value, "--env") for key, value in extra.items()]
        if process.variables.cause is Cause.OVERWRITTEN:
            # The files are left out, since a variable that cannot be seen would come before them.
            found += [
                Setting(key, value, f"inherited by process {process.pid}") for key, value in process.inherited.items()
            ]
            inherited = {setting.name: setting for setting in reversed(found)}
            return Settings(inherited, f"/etc/{name}", is_partial=True, library=library)
        found += [Setting(key, value, where) for key, value in process.variables.value.items()]
        variables = {setting.name: setting.value for setting in reversed(found)}
        own_file = variables.get("NCCL_CONF_FILE") if version >= (2, 23, 4) else None
        if not own_file and (home := _home(root, process, variables, version)):
            own_file = f"{home.rstrip('/')}/.{name}"
        found += (conf(own_file) if own_file else []) + conf(f"/etc/{name}")
        other = f"/etc/{library.ignored_conf_file}"
        ignored = root.text(other, keep_settings, MAX_CONF_BYTES).assuming("") if library.ignored_conf_file else ""
        unread = tuple(parse_conf(ignored, other))
        values = {setting.name: setting for setting in reversed(found)}
        overridden = tuple(setting for setting in found if values[setting.name] is not setting)
        return Settings(dict(sorted(values.items())), f"/etc/{name}", overridden, unread, library=library)

    return derive(f"/etc/{name}", settings)


def keep_settings(text: str) -> str:
    """Blank the lines of a conf file that set no variable of interest. The line numbers stay the same."""
    if "\0" in text:
        raise ValueError("not text")

    def matters(line: str) -> bool:
        name = line.partition("=")[0]
        return not line.lstrip().startswith("#") and any(map(is_kept_variable, re.findall(r"\w+", name.upper())))

    lines = [line if matters(line) else "" for line in text.split("\n")]
    if sum(map(bool, lines)) > MAX_VARIABLES:
        raise ValueError("too many settings")
    return "\n".join(lines)


def _home(root: ProcessRoot, process: Process, variables: Mapping[str, str], version: Version) -> str | None:
    if version >= (2, 30, 3) and "HOME" in variables:
        return variables["HOME"]
    entries = root.text("/etc/passwd", lambda text: _keep_homes(text, process.uid.or_none()), _MAX_PASSWD_BYTES)
    return entries.map(lambda text: text.split(":")[5]).assuming(variables.get("HOME"))


def _keep_homes(passwd: str, uid: int | None) -> str:
    rows = (line.split(":") for line in passwd.splitlines())
    return next((f"user:x:{uid}:::{row[5]}:\n" for row in rows if len(row) > 5 and row[2] == str(uid)), "")
