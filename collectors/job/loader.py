"""Finds shared libraries where a process's dynamic loader would."""

import re
from collections.abc import Iterator, Mapping, Sequence

from hostcheck.collectors.fact import Absent, Fact, Known, Unknown
from hostcheck.collectors.job.process_root import ProcessRoot
from hostcheck.collectors.libraries import LIBRARIES
from hostcheck.collectors.sources.base import keep_lines

_DEFAULT_FOLDERS = ("/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64", "/usr/lib", "/lib64")
_STEMS = (*(library.file.removeprefix("/") for library in LIBRARIES), "libibverbs", "libfabric")
_MAX_FOLDERS = 256
_MAX_FILES = 64
_MAX_CACHED_PATHS = 1024
_MAX_CACHE_BYTES = 8 << 20
_MAX_CONF_BYTES = 64 << 10


class DynamicLoader:
    def __init__(self, root: ProcessRoot, variables: Mapping[str, str], mapped: Sequence[str]) -> None:
        self._root = root
        self._variables = variables
        self.mapped = mapped
        cache = root.text("/etc/ld.so.cache", _keep_paths, _MAX_CACHE_BYTES)
        self._cached = cache.assuming("").splitlines()
        # The loader goes by its cache. A capture may hold only the files that the cache is built from.
        configured = () if cache.known else _configured_folders(root)
        own = [folder for folder in variables.get("LD_LIBRARY_PATH", "").split(":") if folder.startswith("/")]
        own = list(dict.fromkeys(own))
        self._is_cut = max(len(own), len(configured)) > _MAX_FOLDERS
        self._own_folders = own[:_MAX_FOLDERS]
        self._system_folders = list(dict.fromkeys((*configured[:_MAX_FOLDERS], *_DEFAULT_FOLDERS)))

    def find(self, *names: str) -> Fact[str]:
        """Return the path of the first of these libraries that would load."""
        for path in self.mapped:
            if any(path == name or path.rpartition("/")[2].startswith(name) for name in names):
                return Known(path, "the process's memory map")
        answer: Fact[str] = Unknown("the loader's path", "too many folders") if self._is_cut else Absent(names[-1])
        for path in (path for name in names for path in self._candidates(name)):
            if (found := self._root.exists(path)).or_none():
                return Known(path, path)
            if not found.known:
                answer = found.map(str)
        return answer

    def find_in_python(self, relative: str) -> str | None:
        """Return the path of a library that pip installed in the active Python environment, or None."""
        prefix = self._variables.get("VIRTUAL_ENV") or self._variables.get("CONDA_PREFIX")
        pythons = (
            self._root.listing(f"{prefix}/lib", lambda name: name.startswith("python3")).assuming([]) if prefix else []
        )
        paths = (f"{prefix}/lib/{python}/site-packages/{relative}" for python in pythons[:_MAX_FILES])
        return next((path for path in paths if self._root.exists(path).or_none()), None)

    def providers(self, verbs_library: str) -> Fact[frozenset[str]]:
        """Return the names of the installed verbs providers."""
        home = verbs_library.rpartition("/")[0]
        folders = dict.fromkeys((f"{home}/libibverbs", home, *self._own_folders, *self._system_folders))
        listings = [self._root.listing(folder, lambda name: "-rdmav" in name) for folder in folders]
        files = [*self._cached, *(name for listing in listings for name in listing.assuming([]))]
        names = frozenset(match[1] for file in files if (match := re.search(r"lib(\w+)-rdmav\d+\.so", file)))
        return listings[0].if_absent([]).map(lambda _: names)

    def _candidates(self, name: str) -> Iterator[str]:
        if "/" in name:
            yield name
            return
        yield from (f"{folder}/{name}" for folder in self._own_folders)
        yield from (path for path in self._cached if path.endswith(f"/{name}"))
        yield from (f"{folder}/{name}" for folder in self._system_folders)


def _keep_paths(cache: str) -> str:
    strings = cache.replace("\n", "\0").split("\0")
    paths = (path for path in strings if path.startswith("/"))
    kept = [path for path in paths if "-rdmav" in path or path.rpartition("/")[2].startswith(_STEMS)]
    if len(kept) > _MAX_CACHED_PATHS:
        raise ValueError("too many libraries")
    return "".join(f"{path}\n" for path in kept)


def _configured_folders(root: ProcessRoot) -> list[str]:
    folder = "/etc/ld.so.conf.d"
    files = ["/etc/ld.so.conf", *(f"{folder}/{name}" for name in root.listing(folder).assuming([])[:_MAX_FILES])]
    texts = (root.text(file, keep_lines("/"), _MAX_CONF_BYTES).assuming("") for file in files)
    return [line.strip() for text in texts for line in text.splitlines()]
