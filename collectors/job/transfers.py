"""The transfer libraries that a process has started, such as UCX or Mooncake, each with its own settings."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from hostcheck.collectors.fact import Cause, Fact, derive
from hostcheck.collectors.job.nccl_settings import MAX_CONF_BYTES, Setting, Settings, keep_settings, parse_conf
from hostcheck.collectors.job.process import Process
from hostcheck.collectors.job.process_root import ProcessRoot
from hostcheck.collectors.libraries import TRANSFER_LIBRARIES, Library, Version, started_libraries
from hostcheck.collectors.sources.base import Source


class TransferLibrary(NamedTuple):
    """One transfer library in one process."""

    library: Library
    path: str
    version: Version | None
    settings: Fact[Settings]

    @property
    def tcp_ports(self) -> tuple[int, int] | None:
        """The lowest and the highest port that it listens on, or None if the kernel chooses."""
        text = self.settings.known and self.settings.value.known_text(self.library.tcp_ports_variable)
        if match := re.fullmatch(r"([1-9]\d{0,4})-(\d{1,5})", text or "", re.ASCII):
            return int(match[1]), int(match[2])
        return self.library.tcp_ports


def read_transfers(
    source: Source, root: ProcessRoot, process: Process, mapped: Sequence[str], extra: Mapping[str, str]
) -> Iterator[TransferLibrary]:
    """Yield each library that the process has started. `extra` stands in for variables that it would be given."""
    for library in started_libraries(mapped):
        engine = next((each for each in TRANSFER_LIBRARIES if each.name == library.engine), library)
        path = next(each for row in (engine, library) for each in mapped if row.is_among([each]))
        settings = derive(library.name, partial(_read_settings, source, root, process, library, path, extra))
        yield TransferLibrary(library, path, _read_release(root, library, path), settings)


def _read_settings(
    source: Source, root: ProcessRoot, process: Process, library: Library, path: str, extra: Mapping[str, str]
) -> Settings:
    is_partial = process.variables.cause is Cause.OVERWRITTEN
    variables = process.inherited if is_partial else process.variables.value
    origin = f"{'inherited by' if is_partial else 'environment of'} process {process.pid}"
    found: dict[str, Setting] = {}
    # A variable that cannot be seen would come before the files.
    if library.conf_file and not is_partial:
        for file in _conf_files(source, process, library, path):
            text = root.text(file, _keep_common_settings, MAX_CONF_BYTES).if_absent("").value
            for setting in parse_conf(text, file):
                name = setting.name.strip()
                found[name] = setting._replace(name=name, value=setting.value.strip())
    found |= {name: Setting(name, value, origin) for name, value in variables.items()}
    found |= {name: Setting(name, value, "--env") for name, value in extra.items()}
    prefixes = library.variables.prefixes
    values = {name: each for name, each in found.items() if name.startswith(prefixes) and each.value != "auto"}
    for name, other in library.borrows.items():
        if name not in values and other in found:
            values[name] = found[other]
    return Settings(values, "the job's environment", is_partial=is_partial, library=library)


def _conf_files(source: Source, process: Process, library: Library, path: str) -> list[str]:
    """Return the files in the order in which the library reads them. A later one wins."""
    own_folder = f"etc/{posixpath.splitext(library.conf_file)[0]}"
    folders = [
        f"/{own_folder}" if path.startswith(("/usr/lib", "/lib")) else None,
        posixpath.normpath(f"{posixpath.dirname(path)}/../{own_folder}"),
        process.variables.value.get("HOME"),
        process.variables.value.get(library.conf_folder_variable),
        source.link(f"{process.folder}/cwd").or_none(),
    ]
    return [posixpath.join(folder, library.conf_file) for folder in folders if folder and folder.startswith("/")]


def _keep_common_settings(text: str) -> str:
    """Keep the settings before the first section. Each section applies only to one kind of CPU or machine."""
    return keep_settings(re.split(r"(?m)^[ \t]*\[", text, maxsplit=1)[0])


def _read_release(root: ProcessRoot, library: Library, path: str) -> Version | None:
    if not library.package:
        return None
    pattern = re.compile(rf"{library.package}\w*-(\d{{1,4}})\.(\d{{1,4}})\.(\d{{1,4}}).*\.dist-info", re.ASCII)
    site_packages = posixpath.dirname(posixpath.dirname(path))
    names = root.listing(site_packages, lambda name: bool(pattern.fullmatch(name))).assuming([])
    return next((tuple(map(int, match.groups())) for name in names if (match := pattern.fullmatch(name))), None)
