"""Finds the releases of the libraries that one process loads. The files are read, and never run."""

import posixpath
import re
from collections.abc import Mapping
from typing import NamedTuple

from hostcheck.collectors.fact import Cause, Fact, Known, Unknown
from hostcheck.collectors.job.loader import DynamicLoader
from hostcheck.collectors.job.process_root import ProcessRoot
from hostcheck.collectors.libraries import Library, Version
from hostcheck.collectors.sources.base import keep_lines
from hostcheck.collectors.sources.elf import Constant

_THREE = r"\d{1,4}\.\d{1,4}\.\d{1,4}"
_OFI_PLUGIN = Constant(rb"Initializing aws-ofi-[nr]ccl %s" % _THREE.encode())
_NEW_EFA_SYMBOLS = Constant(rb"EFA_1\.4\b", b".dynstr")
_DELETED = " (deleted)"  # how a memory map marks a library that was replaced after it was loaded
_EFA_RECORD = "/opt/amazon/efa_installed_packages"
_MAX_RECORD_BYTES = 64 << 10


class Release(NamedTuple):
    text: str  # as its maker writes it
    origin: str

    @property
    def numbers(self) -> Version:
        """The numbers that the release begins with, such as (6, 8, 0) for `6.8.0-60-generic`."""
        match = re.match(r"\d{1,9}(?:\.\d{1,9}){0,7}", self.text, re.ASCII)
        return tuple(map(int, match[0].split("."))) if match else ()


class LibraryVersions(NamedTuple):
    releases: Mapping[str, Release]  # by component. One that is not there, or shows no release, is left out
    failure: Fact[str] | None  # why the library's file, which shows no release, could not be read
    needs_new_libefa: Fact[bool]  # its Libfabric calls functions that libefa has from rdma-core 59
    has_stock_bnxt: bool  # the provider for Broadcom's NICs is where rdma-core puts its own, and nowhere else


def library_release(root: ProcessRoot, loader: DynamicLoader, library: Library, path: str | None) -> Release | None:
    """Return a library's release. Its own text comes first, since a package's name outlives a replaced file."""
    if not path and library.linked_into:
        path = next((mapped for mapped in loader.mapped if library.linked_into in mapped), None)
    if not path:
        return None
    if built_in := _built_in(root, path, _banner(library)):
        return built_in
    if library.release_by_rocm:
        rocm = _rocm_of_name(root, path) or _rocm_of_folder(root, path)
        text = library.release_by_rocm.get(rocm.text.rpartition(".")[0]) if rocm else None
        return Release(text, f"{path}, by its ROCm") if text else None
    site_packages, is_in_wheel, _ = path.partition(f"/{library.wheel}/")
    if is_in_wheel and not path.endswith(_DELETED):
        packages = root.listing(site_packages, lambda entry: entry.startswith(library.wheel.replace("/", "_")))
        texts = set(re.findall(rf"-({_THREE})\.(?:dist-info|post)", " ".join(packages.assuming([]))))
        return Release(texts.pop(), f"{path}, by its wheel") if len(texts) == 1 else None
    return _of_name(root, path, library.release_in_name)


def _banner(library: Library) -> Constant:
    return Constant(library.banner + _THREE.encode() + library.banner_end)


def read_versions(
    root: ProcessRoot,
    loader: DynamicLoader,
    *,
    library: Library,
    path: str | None,
    release: Release | None,
    plugin: str | None,
    verbs: str | None,
) -> LibraryVersions:
    libfabric = loader.find("libfabric.so.1").or_none() if plugin else None
    found = {
        library.key: release,
        "rocm": _rocm(root, loader, path) if library.release_by_rocm else None,
        "aws-ofi-nccl": _built_in(root, plugin, _OFI_PLUGIN) if plugin else None,
        "libfabric": _libfabric(root, libfabric) if libfabric else None,
        "efa-installer": _efa_installer(root),
        "rdma-core": _rdma_core(root, verbs) if verbs else None,
    }
    symbols = root.constant(libfabric, _NEW_EFA_SYMBOLS) if libfabric else Known("", "libfabric.so.1")
    return LibraryVersions(
        releases={component: shown for component, shown in found.items() if shown},
        failure=None if release or not path else _failure(root, library, path),
        needs_new_libefa=symbols.map(bool),
        has_stock_bnxt=verbs is not None and _has_stock_bnxt(root, loader, verbs),
    )


def _failure(root: ProcessRoot, library: Library, path: str) -> Fact[str] | None:
    if path.endswith(_DELETED):
        return Unknown(path, "the library was replaced after the job had loaded it")
    text = root.constant(path, _banner(library))
    return None if text.known or text.absent or text.cause is Cause.NOT_CAPTURED else text


def _built_in(root: ProcessRoot, library: str, constant: Constant) -> Release | None:
    match = None if library.endswith(_DELETED) else re.search(_THREE, root.constant(library, constant).assuming(""))
    return Release(match[0], library) if match else None


def _of_name(root: ProcessRoot, library: str, pattern: str) -> Release | None:
    """Return the release that a pattern's group finds in a library's file name, after resolving links."""
    path = library.removesuffix(_DELETED) if library.endswith(_DELETED) else root.real_path(library)
    match = re.fullmatch(pattern, posixpath.basename(path), re.ASCII)
    return Release(match[1], path) if match else None


def _rocm(root: ProcessRoot, loader: DynamicLoader, rccl: str | None) -> Release | None:
    """Return the ROCm release of the loaded runtime. RCCL may have been built for another release."""
    if library := next((path for path in loader.mapped if "/libamdhip64.so" in path), rccl):
        return _rocm_of_name(root, library) or _rocm_of_folder(root, library)
    return _rocm_of_folder(root, "/opt/rocm/lib/librccl.so.1")


def _rocm_of_name(root: ProcessRoot, library: str) -> Release | None:
    """Return the ROCm release in a file name: `librccl.so.1.0.60201` belongs to ROCm 6.2.1."""
    if not (found := _of_name(root, library, r"lib\w+\.so\.\d+\.\d+\.(\d{5,6})")):
        return None
    number = int(found.text)
    return found._replace(text=f"{number // 10000}.{number // 100 % 100}.{number % 100}")


def _rocm_of_folder(root: ProcessRoot, library: str) -> Release | None:
    record = f"{posixpath.dirname(posixpath.dirname(library))}/.info/version"
    text = root.text(record, lambda text: "".join(re.findall(rf"\A{_THREE}", text)), _MAX_RECORD_BYTES).or_none()
    return Release(text, record) if text else None


def _libfabric(root: ProcessRoot, library: str) -> Release | None:
    """Return Libfabric's release. The file's suffix rises by one with each release from 1.11 to 1.22, and from 2.0."""
    if not (found := _of_name(root, library, r"libfabric\.so\.1\.(\d\d\.\d{1,2})")) or found.numbers < (14,):
        return None
    interface, patch = found.numbers
    return found._replace(text=f"1.{interface - 3}.{patch}" if interface < 26 else f"2.{interface - 26}.{patch}")


def _efa_installer(root: ProcessRoot) -> Release | None:
    line = root.text(_EFA_RECORD, keep_lines("# EFA installer version:"), _MAX_RECORD_BYTES)
    match = re.search(_THREE, line.assuming(""))
    return Release(match[0], _EFA_RECORD) if match else None


def _rdma_core(root: ProcessRoot, verbs: str) -> Release | None:
    """Return rdma-core's release from a file name: `libibverbs.so.1.14.44.0` belongs to 44.0.

    The providers' libraries are named the same way.
    """
    pattern = r"lib\w+\.so\.1\.\d{1,3}\.(\d{2,3}\.\d{1,3})"
    return _of_name(root, verbs, pattern) or _of_name(root, f"{posixpath.dirname(verbs)}/libefa.so.1", pattern)


def _has_stock_bnxt(root: ProcessRoot, loader: DynamicLoader, verbs: str) -> bool:
    names = root.listing(f"{posixpath.dirname(verbs)}/libibverbs", lambda name: "-rdmav" in name).assuming([])
    stock = [name for name in names if re.fullmatch(r"libbnxt_re-rdmav\d+\.so", name)][:1]
    return any(loader.find(name).absent for name in stock)
