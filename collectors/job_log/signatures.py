"""The table of log signatures: the known messages of each library, what they mean and what to do.

A new signature is one row here, and nothing else. Where several rows match one message, the first wins.
"""

from typing import Literal, NamedTuple

from hostcheck.collectors.fallback_causes import (
    IN_THE_IMAGE,
    NO_DEVICE_NODE,
    NO_IMEX_CHANNEL,
    NO_IMEX_DAEMON,
    NO_PROVIDER,
    NO_VERBS,
    WRONG_PROVIDER,
)


class Signature(NamedTuple):
    """A known message. Its finding quotes the line, and names the hosts that printed it."""

    name: str
    library: str
    pattern: str  # a regular expression. The quote starts where the match does, or at its group `quote`
    sample: str  # a line that matches, which the tests put in a short log and in a long one
    is_fatal: bool  # the job does not survive it, so its alarm is critical and not a warning
    rule: str | None  # None for a message that does no harm by itself
    meaning: str
    fix: str = ""
    command: str | None = None  # printed below the fix
    scope: Literal["node", "config", "job", "network"] | None = None  # by default, the rule's
    report: Literal["alarm", "note", "evidence"] = "alarm"  # evidence only explains a finding that its rule makes
    follows: tuple[str, ...] = ()  # it is not reported in a log that has one of these signatures, which cause it
    see_also: tuple[str, ...] = ()  # signatures whose lines its finding quotes too
    blames_peer: bool = False  # the message names the peer that did not answer


def _warning(*patterns: str) -> str:
    """Return a pattern for a warning of NCCL's that contains one of these. A bracket may start another rank's line."""
    return "|".join(rf"NCCL WARN [^\n\[]{{0,300}}?{pattern}" for pattern in patterns)


def _message(*patterns: str) -> str:
    """Return a pattern for a message of NCCL's, at any level, that contains one of these."""
    return "|".join(rf"NCCL (?:INFO|WARN) [^\n\[]{{0,300}}?{pattern}" for pattern in patterns)


_RESULT = r".{0,250}?(?:(?:unhandled \w+|internal) error|invalid (?:usage|argument)|remote process)"
_FAILURE = "nccl-init-failure"
_FALLBACK = "nccl-tcp-fallback-live"
_TRANSFER, _IBGDA, _RACK = "transfer-tcp-fallback", "gpu-initiated-rdma-unavailable", "nvlink-domain-unavailable"
_GIVE_DEVICES = f"{NO_DEVICE_NODE.fix} {NO_PROVIDER.fix_at(IN_THE_IMAGE)}"
_UCX_LACKS = r"UCX +WARN +transports? (?:'\w+',){{0,20}}'(?:{})'\S{{0,200}} (?:is|are) not available"
_WRONG_ABI = r"libibverbs: Warning: Driver \w+ does not support the kernel ABI"
_ABI_SAMPLE = "libibverbs: Warning: Driver bnxt_re does not support the kernel ABI of 6 (supports 1 to 1)"
_ON_A_RANK = "hostcheck nccl --pid PID"

SIGNATURES = (
    Signature(
        name="imex-channel",
        library="NCCL",
        pattern=_warning(r"MNNVL .*not working.*IMEX channel"),
        sample="NCCL WARN MNNVL (cliqueSize 16) is available but not working. Check the IMEX channel configuration",
        is_fatal=True,
        rule=_RACK,
        meaning=f"NCCL cannot use NVLink between hosts: {NO_IMEX_CHANNEL.what}",
        fix=NO_IMEX_CHANNEL.fix,
    ),
    Signature(
        name="imex-daemon",
        library="NCCL",
        pattern=_warning(r"MNNVL .*not (?:working|supported)"),
        sample="NCCL WARN MNNVL (cliqueSize 16) is available but not working. Check the IMEX configuration",
        is_fatal=True,
        rule=_RACK,
        meaning="NCCL cannot use NVLink between hosts: IMEX could not share GPU memory",
        fix=NO_IMEX_DAEMON.fix,
    ),
    Signature(
        name="ucx-no-cuda",
        library="UCX",
        pattern=_UCX_LACKS.format(r"cuda|cuda_copy|rocm|rocm_copy") + r"|memory is detected as host",
        sample="UCX WARN transport 'cuda_copy' is not available, please use one or more of: ib, rc, self, tcp",
        is_fatal=True,
        rule="gpudirect-unavailable",
        meaning="UCX has no module for GPU memory, so it cannot send from the GPUs",
        fix="Install a UCX that was built with CUDA or ROCm support, and check that the job can load the GPU's driver.",
        scope="job",
    ),
    Signature(
        name="nixl-no-cuda",
        library="NIXL",
        pattern=r"UCX CUDA support was not found",
        sample="8 NVIDIA GPU(s) were detected, but UCX CUDA support was not found!",
        is_fatal=False,
        rule="gpudirect-unavailable",
        meaning="NIXL's UCX has no CUDA module, so it can only move host memory",
        fix="Install a UCX that was built with CUDA support, and check that the job can load the GPU's driver.",
        scope="job",
        follows=("ucx-no-cuda",),
    ),
    Signature(
        name="ucx-no-rdma",
        library="UCX",
        pattern=_UCX_LACKS.format(r"ib|(?:rc|dc|ud)\w*") + r"(?!.*of: .*\b(?:ib|rc|dc|ud|srd)\b)",
        sample="UCX WARN transport 'rc' is not available, please use one or more of: mm, self, shm, tcp",
        is_fatal=False,
        rule=_TRANSFER,
        meaning="UCX found no RDMA device, so it can only use TCP between hosts",
        fix=_GIVE_DEVICES,
    ),
    Signature(
        name="ucx-no-device",
        library="UCX",
        pattern=r"UCX +WARN +network devices? '\w+:\d+'\S{0,400} (?:is|are) not available",
        sample="UCX WARN network device 'mlx5_0:1' is not available, please use one or more of: 'eth0'(tcp)",
        is_fatal=False,
        rule=_TRANSFER,
        meaning="UCX cannot use an RDMA device that UCX_NET_DEVICES names, and falls back to TCP if no other device "
        "is left",
        fix=f"Correct UCX_NET_DEVICES. If UCX offers only TCP devices, the job has no RDMA device. {_GIVE_DEVICES}",
        follows=("ucx-no-rdma",),
    ),
    Signature(
        name="ucx-cannot-connect",
        library="UCX",
        pattern=r"UCX +ERROR +no (?:auxiliary transport to|active messages transport to|usable transports/devices)",
        sample="UCX ERROR no active messages transport to <no debug data>: self/memory - Destination is unreachable",
        is_fatal=True,
        rule=_TRANSFER,
        meaning="UCX has no transport that reaches its peer",
        fix="Remove UCX_TLS and UCX_NET_DEVICES, or allow rc and an RDMA device in them, on both hosts. "
        "rc_verbs alone cannot set up a connection. This shows what a running process can use:",
        command=_ON_A_RANK,
    ),
    Signature(
        name="ucx-on-tcp",
        library="UCX",
        # The table of UCX_PROTO_INFO has a heading of one or two lines, and then a row for each range of sizes.
        pattern=r"inter-node cfg#(?:.{0,200}\n)?.{0,200}remote memory (?:read|write).*\n"
        r"(?:(?!.*cfg#).*[|+] *\n){0,8}?"
        r".{0,200}?\| *(?P<quote>(?:software emulation|zero-copy)[^|\n]{0,80}\| *(?:\d+% on )?tcp/)",
        sample="| inter-node cfg#2 |\n| remote memory write by ucp_put* |\n+---+\n| Range | Description | Config |\n"
        "+---+\n| 0..inf | software emulation | tcp/eth0 |",
        is_fatal=False,
        rule=_TRANSFER,
        meaning="UCX reads or writes the memory of another host over TCP, not RDMA",
        fix="Check UCX_TLS, UCX_NET_DEVICES and the job's RDMA devices, on both hosts. This checks a running process:",
        command=_ON_A_RANK,
        follows=("ucx-no-rdma", "ucx-no-device"),
    ),
    Signature(
        name="nixl-no-plugin",
        library="NIXL",
        pattern=r"unsupported backend '\w+'",
        sample="createBackend: unsupported backend 'UCX'",
        is_fatal=True,
        rule=_TRANSFER,
        meaning="NIXL cannot load the plugin of its backend",
        fix="Point NIXL_PLUGIN_DIR at the folder of NIXL's plugins, and put UCX's libraries on LD_LIBRARY_PATH.",
    ),
    Signature(
        name="mooncake-no-device",
        library="Mooncake",
        pattern=r"Topology discovery complete\. Found 0 HCAs",
        sample="Topology discovery complete. Found 0 HCAs.",
        is_fatal=False,
        rule=_TRANSFER,
        meaning="Mooncake found no RDMA device, and then uses TCP without an error",
        fix=f"Check the device names that the program gives Mooncake, and MC_TE_FILTERS. {_GIVE_DEVICES}",
        follows=("mooncake-on-nvlink",),
        see_also=("mooncake-on-tcp",),
    ),
    Signature(
        name="mooncake-on-tcp",
        library="Mooncake",
        pattern=r"TcpTransport: listen on port",
        sample="TcpTransport: listen on port 15100",
        is_fatal=False,
        rule=_TRANSFER,
        meaning="Mooncake moves its data over TCP, not RDMA",
        fix="Remove MC_FORCE_TCP, because any value of it forces TCP. Set Mooncake's protocol to rdma.",
        follows=("mooncake-no-device", "mooncake-on-rdma"),
    ),
    Signature(
        name="mooncake-on-nvlink",
        library="Mooncake",
        pattern=r"Using (?:cross-node )?NVLink transport|NvlinkTransport: (?!cuMem)",
        sample="Using NVLink transport",
        is_fatal=False,
        rule=None,
        meaning="Mooncake uses NVLink",
    ),
    Signature(
        name="mooncake-link-local",
        library="Mooncake",
        # Every InfiniBand GID begins with fe80, but there the port has a LID.
        pattern=r"RDMA device: \S+ LID: 0, GID: \(GID_Index \d+\) fe:80:",
        sample="RDMA device: mlx5_0, LID: 0, GID: (GID_Index 1) fe:80:00:00",
        is_fatal=False,
        rule="roce-gid-invalid",
        meaning="Mooncake chose a link-local GID on RoCE, which cannot cross a router",
        fix="Set MC_GID_INDEX to the RoCE v2 GID of the NIC's address, or use Mooncake 0.3.12 or later.",
        scope="job",
    ),
    Signature(
        name="mooncake-on-rdma",
        library="Mooncake",
        pattern=r"RDMA device: \S+ LID: \d+, GID: ",
        sample="RDMA device: mlx5_0, LID: 5, GID: (GID_Index 0) fe:80:00:00",
        is_fatal=False,
        rule=None,
        meaning="Mooncake has opened an RDMA device",
    ),
    Signature(
        name="mooncake-no-gid",
        library="Mooncake",
        pattern=r"No suitable GID found on",
        sample="No suitable GID found on mlx5_0/",
        is_fatal=False,
        rule="roce-gid-invalid",
        meaning="Mooncake found no GID that it can use on a NIC, and leaves that NIC out",
        fix="Give the NIC an address. If it has only IPv6, set MC_GID_INDEX to that RoCE v2 GID.",
        scope="job",
        see_also=("mooncake-no-nic",),
    ),
    Signature(
        name="mooncake-no-nic",
        library="Mooncake",
        pattern=r"No available RNIC",
        sample="RdmaTransport: No available RNIC",
        is_fatal=True,
        rule=_TRANSFER,
        meaning="Mooncake could set up none of its RDMA devices",
        fix="The earlier lines of the log give the reason for each device. Check that the ports are up and that "
        "MC_GID_INDEX is right.",
        follows=("mooncake-no-gid",),
    ),
    Signature(
        name="mooncake-registration",
        library="Mooncake",
        pattern=r"Failed to register memory 0x\w+: Bad address",
        sample="Failed to register memory 0x7f0000000000: Bad address [14]",
        is_fatal=True,
        rule="gpudirect-unavailable",
        meaning="the NIC refused the GPU memory that Mooncake registered",
        fix="Load nvidia_peermem, or set WITH_NVIDIA_PEERMEM=0 to use DMA-BUF. Remove expandable_segments from "
        "PYTORCH_CUDA_ALLOC_CONF, because nvidia_peermem cannot map such memory.",
        scope="job",
    ),
    Signature(
        name="mooncake-no-imex",
        library="Mooncake",
        pattern=r"NvlinkTransport: cuMemCreate failed: 800",
        sample="NvlinkTransport: cuMemCreate failed: 800",
        is_fatal=True,
        rule=_RACK,
        meaning=f"Mooncake cannot use NVLink between hosts: {NO_IMEX_CHANNEL.what}",
        fix=NO_IMEX_CHANNEL.fix,
    ),
    Signature(
        name="ibgda-failed",
        library="NVSHMEM",
        pattern=r"init failed for transport: IBGDA",
        sample="init failed for transport: IBGDA",
        is_fatal=True,
        rule=_IBGDA,
        meaning="NVSHMEM could not start GPU-initiated RDMA (IBGDA), which DeepEP needs",
        fix="IBGDA needs an mlx5 NIC whose name begins with NVSHMEM_HCA_PREFIX, nvidia_peermem or DMA-BUF, and the "
        "GPU driver's option PeerMappingOverride=1 or GDRCopy. The lines before this one say which is missing.",
        see_also=("ibgda-no-doorbell", "ibgda-no-peermem", "ibgda-other-nic"),
    ),
    Signature(
        name="ibgda-no-doorbell",
        library="NVSHMEM",
        pattern=r"cudaHostRegister with IoMemory failed with error=800",
        sample="cudaHostRegister with IoMemory failed with error=800.",
        is_fatal=False,
        rule=_IBGDA,
        meaning="the GPU driver lacks PeerMappingOverride",
        report="evidence",
    ),
    Signature(
        name="ibgda-no-peermem",
        library="NVSHMEM",
        pattern=r"neither nv_peer_mem, or nvidia_peermem detected",
        sample="neither nv_peer_mem, or nvidia_peermem detected. Skipping transport.",
        is_fatal=False,
        rule=_IBGDA,
        meaning="the kernel has no support for GPUDirect RDMA",
        report="evidence",
    ),
    Signature(
        name="ibgda-other-nic",
        library="NVSHMEM",
        pattern=r"device \S+ is not (?:enumerated as an mlx5 device|supported \(expected HCA interface)",
        sample="device bnxt_re0 is not enumerated as an mlx5 device. Skipping...",
        is_fatal=False,
        rule=_IBGDA,
        meaning="NVSHMEM skips a NIC that is from another vendor or has an unexpected name",
        report="evidence",
    ),
    Signature(
        name="no-device-by-abi",
        library="libibverbs",
        pattern=rf"(?P<quote>{_WRONG_ABI}).*\n(?:.*libibverbs: .*\n){{0,32}}.*No IB devices found",
        sample=f"{_ABI_SAMPLE}\nNo IB devices found",
        is_fatal=False,
        rule=_TRANSFER,
        meaning=f"no library can use RDMA, because {WRONG_PROVIDER.what} (its ABI differs)",
        fix=WRONG_PROVIDER.fix_at(IN_THE_IMAGE),
    ),
    Signature(
        name="wrong-abi",
        library="libibverbs",
        pattern=_WRONG_ABI,
        sample=_ABI_SAMPLE,
        is_fatal=False,
        rule=_FALLBACK,
        meaning=WRONG_PROVIDER.what,
        fix=WRONG_PROVIDER.fix_at(IN_THE_IMAGE),
        report="evidence",
    ),
    Signature(
        name="gpu-refusal",
        library="NCCL",
        pattern=_warning(r"(?:Cuda|CUDA|HIP) failure.*(?:invalid argument|not supported|not permitted|already)"),
        sample="NCCL WARN Cuda failure 1 'invalid argument'",
        is_fatal=False,
        rule=None,
        meaning="the GPU's runtime refused an optional feature, such as buffer registration, and NCCL works without it",
    ),
    Signature(
        name="forced-network",
        library="NCCL",
        pattern=_warning(r"network \S* ?not found", r"Failed to initialize any NET plugin"),
        sample="NCCL WARN Error: network IB not found.",
        is_fatal=True,
        rule=_FAILURE,
        meaning="the network that NCCL_NET asks for is not available",
        fix="To find out why, run this on that host, in the job's environment:",
        command="hostcheck nccl",
        see_also=("no-verbs", "unopened", "plugin-declined", "no-device"),
    ),
    Signature(
        name="no-interface",
        library="NCCL",
        pattern=_warning(
            r"no socket interface found", r"NET/Socket : no interface found", r"No usable listening interface"
        ),
        sample="NCCL WARN Bootstrap : no socket interface found",
        is_fatal=True,
        rule=_FAILURE,
        meaning="NCCL found no IP interface for its start-up (bootstrap)",
        fix="Set NCCL_SOCKET_IFNAME to an interface that the job can see. To see NCCL's choice, run this in the "
        "job's environment:",
        command="hostcheck nccl",
    ),
    Signature(
        name="mixed-transports",
        library="NCCL",
        pattern=_warning(r"[Ww]rong (?:socket )?type")
        + "|"
        + _message(r"[Ww]rong socket type \(peer [34] != expected [34]"),
        sample="NCCL WARN socketFinalizeAccept: wrong type 3 != 4",
        is_fatal=True,
        rule=_FAILURE,
        meaning="a rank on RDMA tried to connect to a rank on TCP, because only some hosts fell back to TCP",
        fix="Run this in the job's environment on each host, starting with those on TCP:",
        command="hostcheck nccl",
    ),
    Signature(
        name="mixed-link-layers",
        library="NCCL",
        pattern=_warning(
            r"different link_layer", r"only one link", r"incompatible devices", r"device is incompatible with"
        ),
        sample="NCCL WARN NET/IB : Remote RoCE device is incompatible with the local [0]mlx5_0:1/IB.",
        is_fatal=True,
        rule=_FAILURE,
        meaning="NCCL tried to connect an InfiniBand port to a RoCE port",
        fix="Name only the fabric's NICs in NCCL_IB_HCA. To get the list, run this on that host:",
        command="hostcheck nccl --suggest",
        scope="config",
    ),
    Signature(
        name="queue-pair",
        library="NCCL",
        pattern=_warning(r"ibv_modify_qp failed"),
        sample="NCCL WARN Call to ibv_modify_qp failed with error Invalid argument",
        is_fatal=True,
        rule=_FAILURE,
        meaning="an RDMA connection (a queue pair) could not be set up",
        fix="Check that NCCL_IB_HCA names only NICs that are on the fabric. Run this on that host, in the job's "
        "environment:",
        command="hostcheck nccl",
        scope="config",
    ),
    Signature(
        name="locked-memory",
        library="NCCL",
        pattern=_warning(r"v_(?:reg_mr\w*|create_qp|create_cq) failed(?!.*(?:Bad addr|Invalid arg))"),
        sample="NCCL WARN Call to ibv_create_cq failed with error Cannot allocate memory",
        is_fatal=True,
        rule=_FAILURE,
        meaning="the NIC could not pin memory, most often because the job's memlock limit is low",
        fix="Remove the limit: --ulimit memlock=-1 for Docker, LimitMEMLOCK=infinity for slurmd or containerd. "
        "If it is unlimited and /proc/meminfo has more CmaFree than CmaTotal, as on a GB10 with Linux 7.0, "
        "boot with kho=off. To see the job's limit, run this in its environment:",
        command="hostcheck nccl",
        scope="config",
    ),
    Signature(
        name="registration",
        library="NCCL",
        pattern=_warning(r"ibv_reg_\w+ failed", r"Unable to register memory"),
        sample="NCCL WARN Call to ibv_reg_mr_iova2 failed with error Bad address",
        is_fatal=True,
        rule=_FAILURE,
        meaning="the NIC refused a buffer, most often GPU memory that the peer-memory module or DMA-BUF could not map",
        fix="NCCL_NET_GDR_LEVEL=LOC works around it, at a cost in bandwidth. Check GPUDirect and the IOMMU on that "
        "host:",
        command="hostcheck run",
        scope="node",
    ),
    Signature(
        name="unresponsive",
        library="NCCL",
        pattern=_warning(r"NET/OFI.*[Uu]nresponsive (?:receiver|remote)", r"NET/OFI.*[Uu]nreachable remote"),
        sample="NCCL WARN NET/OFI Request 0x7f completed with error. RC: 103. Error: 4126 (Unresponsive receiver)",
        is_fatal=True,
        rule=_FAILURE,
        meaning="a peer did not answer over EFA: it died, or the network does not let its traffic through",
        fix="Look for an earlier error on the peer. If there is none, put all instances in one subnet, and in a "
        "security group that allows all traffic from and to itself.",
        scope="network",
    ),
    Signature(
        name="length",
        library="NCCL",
        pattern=_warning(r"Got completion.*(?:error 1\b|status=1\b|LOC_LEN_ERR)"),
        sample="NCCL WARN NET/IB : Got completion from peer 192.0.2.1<4711> with error 1, opcode 128, len 0",
        is_fatal=True,
        rule=_FAILURE,
        meaning="an RDMA message had a length that its receiver did not expect (status 1), most often because MTUs "
        "differ",
        fix="Give every rail the same MTU on all hosts, and run one NCCL release with the same settings. Run "
        "this on both hosts:",
        command="hostcheck run",
        scope="config",
        blames_peer=True,
    ),
    Signature(
        name="retries",
        library="NCCL",
        pattern=_warning(r"Got completion.*(?:error 12\b|status=12\b|RETRY_EXC_ERR\(12\))"),
        sample="NCCL WARN NET/IB: Got completion from peer 192.0.2.1<4711> with status=IBV_WC_RETRY_EXC_ERR(12)",
        is_fatal=True,
        rule=_FAILURE,
        meaning="a peer did not answer over RDMA (completion status 12): it died, or the fabric does not reach it",
        fix="Look for an earlier error on the peer. If there is none, test the path with `hostcheck probe "
        "--peer`, and run this on both hosts:",
        command="hostcheck run",
        scope="network",
        blames_peer=True,
    ),
    Signature(
        name="verbs-retries",
        library="libibverbs",
        pattern=r"transport retry counter exceeded",
        sample="error when reading incoming request from worker1: transport retry counter exceeded",
        is_fatal=False,
        rule=_FAILURE,
        meaning="a peer did not answer over RDMA: it died, or the NIC that this library chose does not reach it",
        fix="Look for an earlier error on the peer. If there is none, make the library use a NIC that is cabled "
        "to the fabric. To list those NICs, run this on both hosts:",
        command="hostcheck run",
        scope="network",
        follows=("retries", "completion", "mooncake-link-local"),
    ),
    Signature(
        name="fatal-event",
        library="NCCL",
        pattern=_warning(r"async fatal event", r"Got async event ?: .*(?:catastrophic|work queue error|CQ error)"),
        sample="NCCL WARN NET/IB : mlx5_0:1 Got async event : local catastrophic error",
        is_fatal=True,
        rule=_FAILURE,
        meaning="the NIC reported a fatal event, and a queue pair or the whole device stopped",
        fix="Look for an earlier error on a peer, and for the NIC's messages in the kernel log. Run this on that host:",
        command="hostcheck run",
        scope="node",
        follows=("length",),
    ),
    Signature(
        name="completion",
        library="NCCL",
        pattern=_warning(r"Got completion", r"NET/OFI Request.*completed with error"),
        sample="NCCL WARN NET/IB : Got completion with error 5, opcode 0, len 0, vendor err 249",
        is_fatal=True,
        rule=_FAILURE,
        meaning="an RDMA transfer or device failed",
        fix="Status 5 is only the result of an earlier error. Status 4 with GPUDirect points to ACS or the "
        "IOMMU. Run this on that host:",
        command="hostcheck run",
        scope="node",
        follows=("retries", "unresponsive", "length", "fatal-event"),
        blames_peer=True,
    ),
    Signature(
        name="mismatch",
        library="NCCL",
        pattern=_warning(r"collective mismatch", r"[Mm]essage truncated"),
        sample="NCCL WARN Message truncated : received 1024 bytes instead of 256",
        is_fatal=True,
        rule=_FAILURE,
        meaning="ranks disagree on the size of a message",
        fix="Make every rank call the same collectives with the same sizes, NCCL release and NCCL settings.",
    ),
    Signature(
        name="shared-memory",
        library="NCCL",
        pattern=_warning(r"shared memory (?:segment|file)", r"failed to extend /dev/shm", r"posix_fallocate failed"),
        sample="NCCL WARN Error: failed to extend /dev/shm/nccl-Ab12 to 9637892 bytes",
        is_fatal=True,
        rule=_FAILURE,
        meaning="NCCL could not set up shared memory",
        fix="Give the container a larger /dev/shm: --shm-size=1g for Docker, an emptyDir in memory for Kubernetes.",
    ),
    Signature(
        name="duplicate-gpu",
        library="NCCL",
        pattern=_warning(r"Duplicate GPU detected", r"Multiple [Rr]anks are using the same GPU"),
        sample="NCCL WARN Duplicate GPU detected : rank 0 and rank 8 both on CUDA device 18000",
        is_fatal=True,
        rule=_FAILURE,
        meaning="two ranks use the same GPU",
        fix="Select the GPU by local rank before the first collective, and start no more ranks than there are GPUs.",
    ),
    Signature(
        name="world-size",
        library="NCCL",
        pattern=_warning(r"Bootstrap Root : (?:mismatch in|rank \d+ of \d+ ranks has already checked in)"),
        sample="NCCL WARN Bootstrap Root : mismatch in info from procs, nranks 2 vs 3, nroots 1 vs 1",
        is_fatal=True,
        rule=_FAILURE,
        meaning="the ranks disagree on the size of the job, or two have the same number, so start-up never ends",
        fix="Give every host the same number of nodes and of processes per node, and give each host its own node rank.",
    ),
    Signature(
        name="nvls-bind",
        library="NCCL",
        pattern=_warning(r"Failed to bind NVLink SHARP"),
        sample="NCCL WARN Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152 : CUDA error 401",
        is_fatal=True,
        rule=_FAILURE,
        meaning="NCCL could not set up NVLink SHARP (NVLS), usually because of Fabric Manager or an NVSwitch",
        fix="NCCL_NVLS_ENABLE=0 works around it, at a cost in bandwidth. To fix it, reset the GPUs and restart "
        "Fabric Manager. Check that host first:",
        command="hostcheck run",
        scope="node",
    ),
    Signature(
        name="degraded-nvlink",
        library="NCCL",
        pattern=r"NCCL (?:ATTN|WARN) [^\n\[]{0,300}?NVLink fabric health reports DEGRADED",
        sample="NCCL ATTN NVLink fabric health reports DEGRADED_BANDWIDTH",
        is_fatal=False,
        rule=_FAILURE,
        meaning="the NVLink fabric runs below its full bandwidth, which slows every collective",
        fix="Look for NVLinks that are down. Run this on that host:",
        command="hostcheck run",
        scope="node",
    ),
    Signature(
        name="gpu-call",
        library="NCCL",
        pattern=_warning(r"(?:Cuda|CUDA|HIP) failure", r"Failed to CUDA (?:host )?[cm]?alloc"),
        sample="NCCL WARN Cuda failure 2 'out of memory'",
        is_fatal=True,
        rule=_FAILURE,
        meaning="a call to the GPU's runtime failed",
        fix="Check the GPUs on that host:",
        command="hostcheck run",
    ),
    Signature(
        name="connect",
        library="NCCL",
        pattern=_warning(
            r"[Cc]onnect to \S+ (?:failed|returned)(?!.*retrying)", r"socketPollConnect.*(?:returned|failed)"
        ),
        sample="NCCL WARN socketStartConnect: Connect to 192.0.2.1<4711> failed : No route to host",
        is_fatal=True,
        rule=_FAILURE,
        meaning="a TCP connection to another rank failed: that rank died, or its address cannot be reached",
        fix="Look for an earlier error on the peer. If there is none, set NCCL_SOCKET_IFNAME to an interface on which"
        " all hosts reach each other, and check the firewall.",
        blames_peer=True,
    ),
    Signature(
        name="no-verbs",
        library="NCCL",
        pattern=_message(r"open libibverbs"),
        sample="NCCL INFO Failed to open libibverbs.so[.1]",
        is_fatal=False,
        rule=_FALLBACK,
        meaning="NCCL cannot load libibverbs",
        fix=NO_VERBS.fix_at(IN_THE_IMAGE),
        report="evidence",
    ),
    Signature(
        name="unopened",
        library="NCCL",
        pattern=_warning(r"Unable to open device"),
        sample="NCCL WARN NET/IB : Unable to open device mlx5_0",
        is_fatal=False,
        rule=_FALLBACK,
        meaning="NCCL cannot open an RDMA device",
        fix=f"{NO_DEVICE_NODE.fix} {WRONG_PROVIDER.fix_at(IN_THE_IMAGE)}",
        report="evidence",
    ),
    Signature(
        name="plugin-declined",
        library="NCCL",
        pattern=_message(r"NET/OFI.*Only EFA", r"NET/OFI.*No eligible", r"NET/OFI.*initialization failed"),
        sample="NCCL WARN NET/OFI No eligible providers were found",
        is_fatal=False,
        rule=_FALLBACK,
        meaning="the Libfabric plugin found no device to use",
        fix="Give the job the EFA devices and a Libfabric built for them; `fi_info -p efa` must list them.",
        report="evidence",
    ),
    Signature(
        name="no-device",
        library="NCCL",
        pattern=r"NCCL INFO NET/IB ?: No device found",
        sample="NCCL INFO NET/IB : No device found.",
        is_fatal=False,
        rule=_FALLBACK,
        meaning="NCCL found no RDMA device",
        fix=f"{NO_DEVICE_NODE.fix} {NO_PROVIDER.fix_at(IN_THE_IMAGE)} Check that the ports are up.",
        report="evidence",
    ),
    Signature(
        name="closed",
        library="NCCL",
        pattern=_warning(r"Connection closed by remote"),
        sample="NCCL WARN socketProgress: Connection closed by remote peer gpu-09<4711>",
        is_fatal=False,
        rule=None,
        meaning="a peer closed its connection, because it ended or died",
        blames_peer=True,
    ),
    Signature(
        name="routine",
        library="NCCL",
        pattern=_warning(
            r"lib wrapper not initialized",
            r"ibv_open_device failed",
            r"\[Service thread\] Accept failed Resource temporarily unavailable",
            r"failed to NVLS register",
            r"NUMA auto balancing",
            r'Missing "iommu=pt"',
            r"Got async event ?: (?:client rereg|GID table|port active|communication est)",
            r", retrying",
        ),
        sample="NCCL WARN lib wrapper not initialized.",
        is_fatal=False,
        rule=None,
        meaning="NCCL continues after this warning",
    ),
    Signature(
        name="warning",
        library="NCCL",
        pattern="NCCL WARN |NCCL ATTN ",
        sample="NCCL WARN Something new went wrong",
        is_fatal=False,
        rule=None,
        meaning="NCCL printed a warning that hostcheck does not know",
    ),
    Signature(
        name="error",
        library="NCCL",
        pattern=rf"NCCL error{_RESULT}|NCCL Error{_RESULT}|NCCL failure{_RESULT}"
        r"|NCCL INFO (?:\S{1,300}/)?group\.cc:\d+ (?:\(\w+\) )?-> [1-6]\b"
        r"|NCCL INFO (?:\S{1,300}/)?enqueue\.cc:\d+ (?:\(\w+\) )?-> [1-6]\b"
        r"|NCCL INFO (?:\S{1,300}/)?transport/net\.cc:\d+ (?:\(\w+\) )?-> 6\b",
        sample="NCCL error in: NCCLUtils.cpp:77, unhandled system error",
        is_fatal=True,
        rule=_FAILURE,
        meaning="NCCL returned an error to the application",
        fix="The first NCCL WARN line of the first rank to fail has the cause. NCCL_DEBUG=INFO prints it.",
        report="evidence",
    ),
)
# A rank also prints these when its peer has died.
LOST_PEER = ("retries", "verbs-retries", "unresponsive", "completion", "connect", "closed", "error")
BY_NAME = {signature.name: signature for signature in SIGNATURES}
FATAL = tuple(signature.name for signature in SIGNATURES if signature.is_fatal)
