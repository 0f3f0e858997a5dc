"""What differs between communication libraries, as one table. A new library is a new row."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

Version = tuple[int, ...]
CURRENT: Version = (2, 30, 7)  # the NCCL release whose source hostcheck follows. It is assumed where none is found


class Variables(NamedTuple):
    """The names that one library gives to the usual RDMA settings. A setting that it lacks has an empty name."""

    prefixes: tuple[str, ...]  # hostcheck records every variable that begins with one of these
    devices: str = ""
    exact_devices: str = "{}"  # how to write a list of devices so that it matches whole names
    gid_index: str = ""
    address_family: str = ""
    address_range: str = ""
    roce_version: str = ""
    traffic_class: str = ""
    service_level: str = ""
    dmabuf: str = ""
    gpudirect_level: str = ""

    @property
    def gid_filters(self) -> tuple[str, ...]:
        """The variables that narrow the library's search for a GID."""
        return tuple(filter(None, (self.address_family, self.address_range, self.roce_version)))


class Library(NamedTuple):
    """One communication library: its files, its variables, and what it does when a variable is not set."""

    name: str
    file: str  # a process that has loaded the library maps a path that contains this text
    variables: Variables

    # Where the library is installed, and what shows its release.
    soname: str = ""
    wheel: str = ""  # its folder in site-packages
    linked_into: str = ""  # another library that may contain it
    banner: bytes = b""  # a pattern for the text before the release number in its file
    banner_end: bytes = b""
    release_in_name: str = ""  # a pattern for its file's name, whose group is the release
    release_by_rocm: Mapping[str, str] = {}
    plugin: str = ""  # how the file names of its network plugins begin

    conf_file: str = ""  # in /etc, and with a leading dot in the user's home
    ignored_conf_file: str = ""  # another library's file, which people often expect this one to read

    # It maps a file whose path begins with `connection_mark` once it has made a connection.
    connection_mark: str = ""
    marks_connections_since: Version = ()

    finds_gid_since: Version = ()  # earlier releases take index 0
    finds_any_peermem_since: Version = ()  # earlier releases look for the peer-memory module in only one place
    dmabuf_since: Version = ()
    dmabuf_default_varies_since: Version | None = None  # off before that release. None: it is always on by default

    @property
    def key(self) -> str:
        """The library's name in reports, metrics and the config."""
        return self.name.lower()

    def is_among(self, paths: Iterable[str]) -> bool:
        """Return whether one of these mapped files is the library's."""
        return any(self.file in path for path in paths)


NCCL = Library(
    "NCCL",
    "/libnccl",
    Variables(
        prefixes=("NCCL_", "RCCL_"),
        devices="NCCL_IB_HCA",
        exact_devices="={}",
        gid_index="NCCL_IB_GID_INDEX",
        address_family="NCCL_IB_ADDR_FAMILY",
        address_range="NCCL_IB_ADDR_RANGE",
        roce_version="NCCL_IB_ROCE_VERSION_NUM",
        traffic_class="NCCL_IB_TC",
        service_level="NCCL_IB_SL",
        dmabuf="NCCL_DMABUF_ENABLE",
        gpudirect_level="NCCL_NET_GDR_LEVEL",
    ),
    soname="libnccl.so.2",
    wheel="nvidia/nccl",
    linked_into="/libtorch_cuda.so",
    banner=rb"NCCL version ",
    banner_end=rb"[\w.-]{0,40}\+cuda",
    release_in_name=r"libnccl\.so\.(2\.\d{1,4}\.\d{1,4})",
    plugin="libnccl-net",
    conf_file="nccl.conf",
    connection_mark="/dev/shm/nccl-",
    marks_connections_since=(2, 12),
    finds_gid_since=(2, 21, 5),
    finds_any_peermem_since=(2, 23, 4),
    dmabuf_since=(2, 13, 4),
)
RCCL = NCCL._replace(
    name="RCCL",
    file="/librccl",
    soname="librccl.so.1",
    wheel="",
    banner=rb"RCCL version[ :]{1,3}",
    banner_end=b"",
    release_in_name="",
    # From RCCL's changelog.
    release_by_rocm={
        "5.7": "2.17.1",
        "6.0": "2.18.3",
        "6.1": "2.18.6",
        "6.2": "2.20.5",
        "6.3": "2.21.5",
        "6.4": "2.22.3",
    },
    plugin="librccl-net",
    conf_file="rccl.conf",
    ignored_conf_file="nccl.conf",
    finds_any_peermem_since=(2, 21, 5),
    dmabuf_default_varies_since=(2, 21, 5),
)

LIBRARIES = (RCCL, NCCL)
VARIABLE_PREFIXES = tuple(dict.fromkeys(prefix for library in LIBRARIES for prefix in library.variables.prefixes))


def dotted(version: Version) -> str:
    """Write a release number as its makers do: 2.21.5."""
    return ".".join(map(str, version))


def collective_library(mapped: Iterable[str], has_amd_gpus: bool) -> Library:
    """Return the library that runs a process's collectives: the one that it has loaded, or else its GPUs' own."""
    paths = list(mapped)
    return next((library for library in (RCCL, NCCL) if library.is_among(paths)), RCCL if has_amd_gpus else NCCL)
