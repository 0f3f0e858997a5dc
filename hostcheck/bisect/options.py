"""What bisect can change about a job, and the table of NCCL's features that it can turn off."""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Literal, NamedTuple

from hostcheck.collectors.names import fold

Need = Literal["several GPUs", "NVLink", "network", "RDMA", "several NICs", "plugin"]


class Cost(IntEnum):
    """The cost of running a job with a change. Of two cures, bisect answers with the one that costs less."""

    HOST = 0
    OWN_VARIABLE = 1
    LITTLE = 2
    LIBRARY = 3
    SOME = 4
    NIC = 5
    MUCH = 6
    SEVERE = 7
    TCP = 8


class Option(NamedTuple):
    """One thing that bisect can change."""

    title: str  # completes "The job works with ..."
    cost: Cost
    meaning: str = ""  # what it means if this cures the job
    variables: tuple[tuple[str, str], ...] = ()
    unset: str = ""
    host: str = ""  # the host to leave out
    nic: str = ""  # the NIC to leave out
    library: str = ""
    needs: tuple[Need, ...] = ()  # without one of these, the option cannot matter
    rules: tuple[str, ...] = ()  # a finding of one of these rules suggests the option, and explains a cure
    words: str = ""  # a pattern in the job's first error that suggests the option
    is_logged: bool = False  # NCCL logs the variable at every start between several GPUs


def _feature(
    title: str,
    cost: Cost,
    settings: str,
    meaning: str,
    *needs: Need,
    rules: str = "",
    words: str = "",
    is_logged: bool = False,
) -> Option:
    pairs = (entry.split("=") for entry in settings.split())
    variables = tuple((name, value) for name, value in pairs)
    return Option(
        title, cost, meaning, variables, needs=needs, rules=tuple(rules.split()), words=words, is_logged=is_logged
    )


P2P_OFF = _feature(
    "peer-to-peer off",
    Cost.MUCH,
    "NCCL_P2P_DISABLE=1",
    "Direct transfers between the GPUs of a host fail. The usual causes are ACS, the IOMMU and a faulty NVLink.",
    "several GPUs",
    rules="pcie-acs-redirect iommu-translation gpu-link-degraded",
    words=r"p2p|peer access",
    is_logged=True,
)
SHARED_MEMORY_OFF = _feature(
    "shared memory off",
    Cost.SEVERE,
    "NCCL_SHM_DISABLE=1",
    "Transfers through shared memory fail. The usual cause is a /dev/shm that is too small, as in a container.",
    "several GPUs",
    words=r"shared memory|/dev/shm|shmutils",
)
RDMA_OFF = _feature(
    "TCP instead of RDMA",
    Cost.TCP,
    "NCCL_IB_DISABLE=1 NCCL_NET=Socket",
    "RDMA between the hosts fails. Check the GIDs, the routes and the limit on locked memory: "
    "`hostcheck probe --hosts` tests each path.",
    "network",
    "RDMA",
    rules="roce-gid-invalid roce-rail-unrouted roce-mtu roce-arp-flux rdma-memlock-low",
    words=r"ibv_|NET/IB",
)

# In the order in which they are tried. Where two rows set the same variable, the later row includes the earlier one.
FEATURES = (
    P2P_OFF,
    SHARED_MEMORY_OFF,
    _feature(
        "NVLS off",
        Cost.LITTLE,
        "NCCL_NVLS_ENABLE=0",
        "Reductions inside the NVSwitches (NVLS) fail. Check Fabric Manager, and restart it.",
        "several GPUs",
        "NVLink",
        rules="gpu-fabric-not-ready",
        words=r"nvls|multicast",
    ),
    _feature(
        "cuMem for host memory off",
        Cost.LITTLE,
        "NCCL_CUMEM_HOST_ENABLE=0",
        "CUDA's cuMem calls fail for host memory. They need NUMA support, which some containers and VMs lack.",
        rules="numa-unknown",
        words=r"cuMem",
    ),
    _feature(
        "cuMem off",
        Cost.LITTLE,
        "NCCL_CUMEM_ENABLE=0",
        "CUDA's cuMem calls fail, which points to the GPU driver or to this NCCL release. "
        "Without cuMem, NCCL uses neither NVLS nor NVLink between hosts.",
        words=r"cuMem",
        is_logged=True,
    ),
    _feature(
        "NVLink between hosts off",
        Cost.SOME,
        "NCCL_MNNVL_ENABLE=0",
        "NVLink between the hosts of a rack fails. Check the IMEX daemon and its channels.",
        "NVLink",
        "network",
        rules="nvlink-domain-unavailable",
        words=r"MNNVL|IMEX",
    ),
    _feature(
        "GPUDirect RDMA off",
        Cost.SOME,
        "NCCL_NET_GDR_LEVEL=LOC",
        "Direct transfers between a NIC and a GPU's memory fail. The usual causes are ACS, the IOMMU and a "
        "peer memory driver that does not match the NIC's.",
        "network",
        "RDMA",
        rules="pcie-acs-redirect iommu-translation gpudirect-unavailable",
        words=r"reg_mr|reg_dmabuf|LOC_PROT_ERR|REM_OP_ERR|error (?:4|11)\b",
    ),
    _feature(
        "the network plugin off",
        Cost.MUCH,
        "NCCL_NET_PLUGIN=none",
        "The network plugin fails. Check that its release suits this NCCL. On EFA, NCCL uses TCP without it.",
        "plugin",
        words=r"NET/OFI|plugin|sharp",
    ),
    _feature(
        "PXN off",
        Cost.LITTLE,
        "NCCL_PXN_DISABLE=1",
        "Sending through the NIC of another GPU (PXN) fails, which points to this NCCL release.",
        "network",
        "NVLink",
    ),
    _feature(
        "traffic kept on each rail",
        Cost.LITTLE,
        "NCCL_CROSS_NIC=0",
        "Traffic from one rail cannot reach another. Check the routes and the spine switches between the rails.",
        "network",
        "several NICs",
        rules="roce-rail-unrouted",
        words=r"RETRY_EXC_ERR|error 12\b|modify_qp",
    ),
    _feature(
        "only the ring algorithm",
        Cost.LITTLE,
        "NCCL_ALGO=Ring",
        "An algorithm other than the ring fails, which points to this NCCL release or to a path that rings avoid.",
        is_logged=True,
    ),
    _feature(
        "only the tree algorithm",
        Cost.MUCH,
        "NCCL_ALGO=Tree",
        "The ring algorithm fails, which points to this NCCL release or to a path that only rings take.",
        is_logged=True,
    ),
    _feature(
        "the LL128 protocol off",
        Cost.LITTLE,
        "NCCL_PROTO=^LL128",
        "The LL128 protocol fails. It needs hardware that keeps writes of 128 bytes whole and in order.",
        is_logged=True,
    ),
    _feature(
        "only the Simple protocol",
        Cost.LITTLE,
        "NCCL_PROTO=Simple",
        "The protocols for small messages fail, which points to this NCCL release or to its network plugin.",
        is_logged=True,
    ),
    RDMA_OFF,
)


def without_host(name: str) -> Option:
    """Return the option that leaves one host out of the job."""
    meaning = f"The job fails with {name}, and works with another host in its place. Run `hostcheck run` there."
    return Option(f"{name} left out", Cost.HOST, meaning, host=name)


def without_variable(name: str) -> Option:
    """Return the option that removes one of the user's own variables."""
    meaning = f"The value of {name} in your environment does not suit these hosts or this NCCL release."
    return Option(f"{name} unset", Cost.OWN_VARIABLE, meaning, unset=name)


def without_nic(name: str) -> Option:
    """Return the option that keeps NCCL off one NIC of every host."""
    meaning = f"The rail of {name} fails on at least one host. `hostcheck probe --hosts` shows on which."
    return Option(f"{name} left out", Cost.NIC, meaning, nic=name)


def with_library(path: str) -> Option:
    """Return the option that loads another build of NCCL."""
    meaning = "The job's own build of NCCL has a bug, or does not suit the driver or the plugin."
    return Option(f"the library {path}", Cost.LIBRARY, meaning, library=path, rules=("known-bad-version",))


class JobChange(NamedTuple):
    """What differs between one run and the original job."""

    set: Mapping[str, str]
    unset: Sequence[str]
    without_hosts: Sequence[str]
    library: str | None


def change_of(options: Iterable[Option], nics: Sequence[str]) -> JobChange:
    """Combine options into one change. `nics` are those that the original job uses."""
    ordered = sorted(options, key=lambda option: FEATURES.index(option) if option in FEATURES else -1)
    variables: dict[str, str] = {}
    for option in ordered:
        variables.update(option.variables)
    if left_out := {option.nic for option in ordered if option.nic}:
        # The leading "=" makes NCCL match whole names, so that mlx5_1 does not also select mlx5_10.
        variables["NCCL_IB_HCA"] = "=" + ",".join(nic for nic in nics if nic not in left_out)
    return JobChange(
        set=variables,
        unset=sorted(option.unset for option in ordered if option.unset),
        without_hosts=sorted(option.host for option in ordered if option.host),
        library=next((option.library for option in ordered if option.library), None),
    )


def title_of(options: Sequence[Option], hosts: Sequence[str] = ()) -> str:
    """Describe options in a few words that complete "The job works with ...". `hosts` are all of the job's."""
    left_out = {option.host for option in options if option.host}
    titles = []
    if 2 * len(left_out) > len(hosts) > 0:
        titles.append(f"only {fold(host for host in hosts if host not in left_out)}")
    elif left_out:
        titles.append(f"{fold(left_out)} left out")
    if names := [option.unset for option in options if option.unset]:
        titles.append(f"{', '.join(names)} unset")
    if nics := [option.nic for option in options if option.nic]:
        titles.append(f"{fold(nics)} left out")
    titles += [option.title for option in options if option.variables or option.library]
    return ", ".join(titles) or "no change"
