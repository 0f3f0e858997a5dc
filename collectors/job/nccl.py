"""Collects everything that NCCL or RCCL would find when it starts in one process."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from hostcheck.collectors.fact import NOT_NEEDED, Absent, Fact, Known, Unknown
from hostcheck.collectors.job.loader import DynamicLoader
from hostcheck.collectors.job.nccl_settings import Settings, parse_integer, read_settings
from hostcheck.collectors.job.process import Process
from hostcheck.collectors.job.process_root import ProcessRoot
from hostcheck.collectors.job.shared_memory import read_shm_bytes
from hostcheck.collectors.job.transfers import TransferLibrary, read_transfers
from hostcheck.collectors.job.versions import LibraryVersions, library_release, read_versions
from hostcheck.collectors.libraries import CURRENT, Library, Version, collective_library
from hostcheck.collectors.machine.pci import AMD, NVIDIA, PciTree, gpu_vendors
from hostcheck.collectors.nic.interfaces import Interface, read_interfaces
from hostcheck.collectors.nic.queries.forbidden_nodes import FORBIDDEN_NODES
from hostcheck.collectors.sources.base import Source

_DEFAULT_TOPOLOGY = "/var/run/nvidia-topologyd/virtualTopology.xml"
IMEX_CHANNELS = "/dev/nvidia-caps-imex-channels"
_MAX_TOPOLOGY_BYTES = 256 << 10
_MAX_PLUGINS = 16  # as in NCCL
# Words in a plugin's path that tell its kind.
_PLUGIN_SIGNS = {"Libfabric": ("ofi", "libfabric"), "IBext": ("sharp", "hpcx", "ibext")}


class Asked(NamedTuple):
    """The process that the user asks about. It is always read as a rank, with `variables` added to its own."""

    pid: int | None = None  # None: hostcheck's own
    variables: Mapping[str, str] = {}
    is_job: bool = False  # the question is what NCCL does in that process, not in the jobs to come


class Plugin(NamedTuple):
    path: str
    kind: str | None  # "IBext", "Libfabric", or None for any other


class NcclEnvironment(NamedTuple):
    library: Library
    path: str | None  # of the library's file
    found_version: Version | None
    settings: Fact[Settings]
    plugin: Fact[Plugin]
    has_libfabric: Fact[bool]
    verbs_library: Fact[str]
    providers: Fact[frozenset[str]]
    verbs_nodes: Fact[list[str]]
    forbidden_nodes: tuple[str, ...]
    interfaces: Fact[tuple[Interface, ...]]
    topology_file: Fact[PciTree]
    in_container: bool
    has_own_network: bool
    versions: LibraryVersions
    shm_bytes: Fact[int | None]
    no_prediction: Unknown | None = None  # why this environment does not predict any job's
    transfers: tuple[TransferLibrary, ...] = ()  # the other libraries that the process has started
    has_imex_channel: Fact[bool] = NOT_NEEDED
    has_gdrcopy: Fact[bool] = NOT_NEEDED

    @property
    def version(self) -> Version:
        return self.found_version or CURRENT

    @property
    def name(self) -> str:
        return self.library.name


def pinned_gids(environments: Iterable[NcclEnvironment]) -> set[int]:
    """Return the GID table indices that the settings ask for."""
    facts = []
    for environment in environments:
        facts += [environment.settings, *(transfer.settings for transfer in environment.transfers)]
    known = (fact.value for fact in facts if fact.known)
    return {parse_integer(settings.known_text(settings.library.variables.gid_index) or "", -1) for settings in known}


def namespace(source: Source, pid: int | None, kind: str) -> str | None:
    return source.link(f"/proc/{pid or 'self'}/ns/{kind}").or_none()


def has_only_amd_gpus(source: Source, pci: Fact[PciTree]) -> bool:
    if not pci.known:
        return source.exists("/sys/class/kfd").assuming(False)
    vendors = gpu_vendors(pci)
    return AMD in vendors and NVIDIA not in vendors


def read_environment(
    source: Source, process: Process, mapped: Sequence[str], has_amd_gpus: bool, extra: Mapping[str, str]
) -> NcclEnvironment:
    pid = process.pid
    own_mounts, own_network = (namespace(source, pid, kind) != namespace(source, None, kind) for kind in ("mnt", "net"))
    prefix = f"/proc/{pid}/root"
    root = ProcessRoot(source.as_user(prefix, process.user), prefix) if pid else ProcessRoot(source)
    loader = DynamicLoader(root, {**process.variables.assuming(process.inherited), **extra}, mapped)
    library = collective_library(mapped, has_amd_gpus)
    path = _find_library(loader, library)
    release = library_release(root, loader, library, path)
    version = release.numbers if release else None
    settings = read_settings(root, process, extra, library, version or CURRENT)
    named = settings.assuming(Settings({}, "")).known_text
    own_verbs = named("NCCL_IBVERBS_LIB") if (version or CURRENT) >= (2, 30, 3) else None
    verbs = loader.find(*filter(None, (own_verbs, "libibverbs.so", "libibverbs.so.1")))
    plugin = _find_plugin(root, loader, library.plugin, named("NCCL_NET_PLUGIN"), version)
    transfers = tuple(read_transfers(source, root, process, mapped, extra))
    return NcclEnvironment(
        library=library,
        path=path,
        found_version=version,
        settings=settings,
        plugin=plugin,
        has_libfabric=loader.find("libfabric.so.1").map(bool).if_absent(False) if plugin.known else Absent("libfabric"),
        verbs_library=verbs,
        providers=verbs.map(lambda path: loader.providers(path).value),
        verbs_nodes=root.listing("/dev/infiniband", lambda name: name.startswith("uverbs")).if_absent([]),
        forbidden_nodes=()
        if pid
        else source.query(FORBIDDEN_NODES).map_json(lambda names: tuple(map(str, names))).assuming(()),
        interfaces=read_interfaces(source, pid if own_network else None),
        topology_file=_read_topology(root, named("NCCL_TOPO_FILE") or _DEFAULT_TOPOLOGY),
        # Under its systemd unit, hostcheck has a mount namespace of its own.
        in_container=own_mounts and namespace(source, pid, "mnt") != namespace(source, 1, "mnt"),
        has_own_network=own_network,
        shm_bytes=read_shm_bytes(source, pid),
        transfers=transfers,
        has_imex_channel=root.listing(IMEX_CHANNELS).if_absent([]).map(bool) if pid else NOT_NEEDED,
        has_gdrcopy=root.exists("/dev/gdrdrv") if transfers else NOT_NEEDED,
        versions=read_versions(
            root,
            loader,
            library=library,
            path=path,
            release=release,
            plugin=plugin.value.path if plugin.known else None,
            verbs=verbs.or_none(),
        ),
    )


def _find_library(loader: DynamicLoader, library: Library) -> str | None:
    found = loader.find(library.soname).or_none()
    if not library.wheel:
        return found
    # PyTorch loads the library from its wheel in preference to the system's.
    if loader.mapped:
        return found if found in loader.mapped else None
    return loader.find_in_python(f"{library.wheel}/lib/{library.soname}") or found


def _find_plugin(
    root: ProcessRoot, loader: DynamicLoader, stem: str, asked: str | None, version: Version | None
) -> Fact[Plugin]:
    if (asked or "").lower() == "none":
        return Absent(stem)
    names = [f"{stem}.so"]
    if asked:
        entries = asked.split(",")[:_MAX_PLUGINS] if (version or CURRENT) >= (2, 27, 3) else [asked]
        names = [name for entry in entries if entry for name in (entry, f"{stem}-{entry}.so")] or names
    loaded = [path for path in loader.mapped if f"/{stem}" in path]
    found = Known(loaded[0], "the process's memory map") if loaded else loader.find(*names)
    return found.map(lambda path: Plugin(path, _plugin_kind(root, loader, path)))


def _plugin_kind(root: ProcessRoot, loader: DynamicLoader, path: str) -> str | None:
    signs = f"{path} {root.real_path(path)}".lower()
    words = set(re.split(r"[^a-z]+", signs))
    by_name = next((kind for kind, marks in _PLUGIN_SIGNS.items() if not words.isdisjoint(marks)), None)
    return by_name or ("Libfabric" if any("/libfabric" in library for library in loader.mapped) else None)


def _read_topology(root: ProcessRoot, path: str) -> Fact[PciTree]:
    if not (text := root.text(path, _keep_if_topology, _MAX_TOPOLOGY_BYTES)).known:
        return Absent(path) if text.absent else Unknown(path, text.cause or text.why)
    return text.map(_parse_topology)


def _keep_if_topology(text: str) -> str:
    """Return the text if it is a topology file. A job may name any file, and no other kind belongs in a snapshot."""
    _parse_topology(text)
    return text


def _parse_topology(text: str) -> PciTree:
    from hostcheck.collectors.machine.tools.topology_xml import parse_topology_xml

    return parse_topology_xml(text)
