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


class Switch(NamedTuple):
    """A variable, and a pattern for the values with which it takes effect."""

    name: str
    values: str


class TransportList(NamedTuple):
    """A variable that lists the transports which a library may use, and the transports of each kind."""

    variable: str
    aliases: Mapping[str, str]  # each stands for these transports. One with `:aux` only sets up connections
    rdma: str
    connecting: str  # those that can set up a connection
    gpu_memory: str
    between_gpus: str
    needs_shared_queues: str
    needs_driver: Mapping[str, str]  # by transport, the only NIC driver that has it
    example: str  # an RDMA transport that works on every NIC


class GpuInitiated(NamedTuple):
    """A library's transport in which the GPU itself drives the NIC."""

    name: str
    module: str  # it stays mapped while the transport works
    switch: Switch
    needed_by: Mapping[str, str]  # by file, the programs that set the switch themselves, after they have started
    nic_driver: str
    name_prefix_variable: str  # it takes only devices whose names begin with this, by default `nic_driver`
    no_cpu_help: Switch  # forbids the fallback in which the CPU rings the NIC through GDRCopy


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
    finds_ipv6_gid_since: Version | None = None  # None: only a variable makes it take IPv6
    skips_link_local_since: Version = ()
    default_class: int = 0
    nvlink_off: tuple[Switch, ...] = ()  # each keeps it off NVLink between hosts

    # The remaining fields are for the libraries that a process uses beside its collective library.
    engine: str = ""  # the library that moves its bytes, if that is another
    more_files: tuple[str, ...] = ()  # they count as `file` does
    started_by: tuple[str, ...] = ()  # it maps one of these when it starts. Until then it is only linked
    package: str = ""  # how the folder that shows its release in site-packages begins
    joins_servers: bool = False  # its peers are other jobs, so it needs the network even if its own job fits here
    borrows: Mapping[str, str] = {}  # by variable, the one that it reads when that is not set
    conf_folder_variable: str = ""
    rdma_off: tuple[Switch, ...] = ()
    nvlink_on: tuple[Switch, ...] = ()  # each makes it take NVLink in place of RDMA
    transports: TransportList | None = None
    has_tcp: bool = True
    tcp_ports: tuple[int, int] | None = None  # that it listens on. None: the kernel chooses, as for NCCL
    tcp_ports_variable: str = ""
    gpu_modules: Mapping[str, str] = {}  # by GPU vendor, the file that it needs for that vendor's memory
    gpudirect_off: tuple[Switch, ...] = ()
    dmabuf_on: Switch | None = None  # without this it registers NVIDIA memory only through nvidia_peermem
    gpu_initiated: GpuInitiated | None = None

    @property
    def title(self) -> str:
        """The library's name in sentences."""
        return f"{self.name} (over {self.engine})" if self.engine else self.name

    @property
    def files(self) -> tuple[str, ...]:
        """All that hostcheck looks for in a memory map."""
        initiated = (self.gpu_initiated.module, *self.gpu_initiated.needed_by) if self.gpu_initiated else ()
        return (self.file, *self.more_files, *self.started_by, *self.gpu_modules.values(), *initiated)

    @property
    def key(self) -> str:
        """The library's name in reports, metrics and the config."""
        return self.name.lower()

    def is_among(self, paths: Iterable[str]) -> bool:
        """Return whether one of these mapped files is the library's."""
        return maps_any(paths, self.file, *self.more_files)


def maps_any(paths: Iterable[str], *files: str) -> bool:
    """Return whether one of these mapped paths contains one of these texts."""
    return any(file in path for path in paths for file in files)


_ZERO, _NO, _YES, _ANY = r"0+", r"(?i:n|no|off|0)", r"(?i:[1-9ty].*)", r".*"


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
    nvlink_off=(Switch("NCCL_MNNVL_ENABLE", _ZERO), Switch("NCCL_CUMEM_ENABLE", _ZERO)),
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

UCX = Library(
    "UCX",
    "/libucp",
    Variables(
        prefixes=("UCX_",),
        devices="UCX_NET_DEVICES",
        gid_index="UCX_IB_GID_INDEX",
        traffic_class="UCX_IB_TRAFFIC_CLASS",
        service_level="UCX_IB_SL",
    ),
    conf_file="ucx.conf",
    conf_folder_variable="UCX_CONFIG_DIR",
    finds_ipv6_gid_since=(),
    default_class=106,
    nvlink_off=(Switch("UCX_CUDA_IPC_ENABLE_MNNVL", _NO),),
    started_by=("/libuct_", "/libplugin_UCX"),
    transports=TransportList(
        "UCX_TLS",
        aliases={
            "ib": "rc_verbs rc_mlx5 dc_mlx5 ud_verbs ud_mlx5 srd",
            "rc": "rc_verbs rc_mlx5 ud_verbs:aux ud_mlx5:aux",
            "rc_v": "rc_verbs ud_verbs:aux",
            "rc_x": "rc_mlx5 ud_mlx5:aux",
            "dc": "dc_mlx5",
            "dc_x": "dc_mlx5",
            "ud": "ud_verbs ud_mlx5",
            "ud_v": "ud_verbs",
            "ud_x": "ud_mlx5",
            "cuda": "cuda_copy cuda_ipc gdr_copy",
            "rocm": "rocm_copy rocm_ipc",
        },
        rdma="rc_verbs rc_mlx5 dc_mlx5 ud_verbs ud_mlx5 srd",
        connecting="dc_mlx5 ud_verbs ud_mlx5 srd tcp",
        gpu_memory="cuda_copy cuda_ipc gdr_copy rocm_copy rocm_ipc",
        between_gpus="cuda_ipc rocm_ipc",
        needs_shared_queues="rc_verbs rc_mlx5 dc_mlx5",
        needs_driver={"rc_mlx5": "mlx5", "dc_mlx5": "mlx5", "ud_mlx5": "mlx5", "srd": "efa"},
        example="rc",
    ),
    tcp_ports_variable="UCX_TCP_PORT_RANGE",
    gpu_modules={"cuda": "/libuct_cuda", "rocm": "/libuct_rocm"},
    gpudirect_off=(Switch("UCX_IB_GPU_DIRECT_RDMA", _NO),),
)
NIXL = UCX._replace(name="NIXL", file="/libplugin_UCX", engine="UCX", joins_servers=True)
MPI = UCX._replace(name="MPI", file="/libmpi.", more_files=("/libmpich.",), engine="UCX")
MOONCAKE = Library(
    "Mooncake",
    "/mooncake/engine.",
    Variables(
        # Not all of MC_, because MinIO's client keeps its keys in MC_HOST_.
        prefixes=("MC_GID_", "MC_IB_", "MC_FORCE_", "MC_TE_FILTERS", "WITH_NVIDIA_PEERMEM"),
        devices="MC_TE_FILTERS",
        gid_index="MC_GID_INDEX",
        traffic_class="MC_IB_TC",
        service_level="MC_IB_SL",
    ),
    finds_ipv6_gid_since=(0, 3, 10),
    skips_link_local_since=(0, 3, 12),
    more_files=("/mooncake/store.", "/libtransfer_engine."),
    package="mooncake_transfer_engine",
    joins_servers=True,
    borrows={"MC_GID_INDEX": "NCCL_IB_GID_INDEX"},
    rdma_off=(Switch("MC_FORCE_TCP", _ANY),),
    nvlink_on=(Switch("MC_FORCE_MNNVL", _ANY),),
    tcp_ports=(15000, 17000),
    dmabuf_on=Switch("WITH_NVIDIA_PEERMEM", r"(?i:0|false)"),
)
NVSHMEM = Library(
    "NVSHMEM",
    "/nvshmem_bootstrap_",  # PyTorch links libnvshmem_host, and only a start loads these
    Variables(
        prefixes=("NVSHMEM_",),
        devices="NVSHMEM_HCA_LIST",
        gid_index="NVSHMEM_IB_GID_INDEX",
        address_family="NVSHMEM_IB_ADDR_FAMILY",
        address_range="NVSHMEM_IB_ADDR_RANGE",
        roce_version="NVSHMEM_IB_ROCE_VERSION_NUM",
        traffic_class="NVSHMEM_IB_TRAFFIC_CLASS",
        service_level="NVSHMEM_IB_SL",
    ),
    nvlink_off=(Switch("NVSHMEM_DISABLE_MNNVL", _YES),),
    more_files=("/nvshmem_transport_",),
    borrows={"NVSHMEM_HCA_LIST": "NVSHMEM_HCA_PE_MAPPING"},
    has_tcp=False,
    gpu_initiated=GpuInitiated(
        "IBGDA",
        module="/nvshmem_transport_ibgda",
        switch=Switch("NVSHMEM_IB_ENABLE_IBGDA", _YES),
        needed_by={"/deep_ep_cpp": "DeepEP"},
        nic_driver="mlx5",
        name_prefix_variable="NVSHMEM_HCA_PREFIX",
        no_cpu_help=Switch("NVSHMEM_IBGDA_NIC_HANDLER", r"(?i:gpu)"),
    ),
)

LIBRARIES = (RCCL, NCCL)  # A process has one of these, for its collectives.
TRANSFER_LIBRARIES = (NIXL, MPI, UCX, MOONCAKE, NVSHMEM)  # Of those with one engine, the first that is mapped counts.
VARIABLE_PREFIXES = tuple(
    dict.fromkeys(prefix for library in (*LIBRARIES, *TRANSFER_LIBRARIES) for prefix in library.variables.prefixes)
)


def dotted(version: Version) -> str:
    """Write a release number as its makers do: 2.21.5."""
    return ".".join(map(str, version))


def collective_library(mapped: Iterable[str], has_amd_gpus: bool) -> Library:
    """Return the library that runs a process's collectives: the one that it has loaded, or else its GPUs' own."""
    paths = list(mapped)
    return next((library for library in (RCCL, NCCL) if library.is_among(paths)), RCCL if has_amd_gpus else NCCL)


def started_libraries(mapped: Iterable[str]) -> list[Library]:
    """Return the transfer libraries that a process has started, and not only linked."""
    paths = list(mapped)
    by_engine: dict[str, Library] = {}
    for library in TRANSFER_LIBRARIES:
        if library.is_among(paths) and (not library.started_by or maps_any(paths, *library.started_by)):
            by_engine.setdefault(library.engine or library.name, library)
    return list(by_engine.values())
