"""The causes of a fallback to TCP that both a host and a job's log can show, each with its fix."""

from typing import NamedTuple

IN_THE_IMAGE, IN_THE_ENVIRONMENT = "in the job's image", "in the job's environment"


class FallbackCause(NamedTuple):
    """Why a library cannot use RDMA. `fix` has a field `{where}` for the place of the change."""

    what: str
    fix: str

    def fix_at(self, where: str) -> str:
        """Return the fix for one place, such as "on this host" or "in /etc/nccl.conf"."""
        return self.fix.format(where=where)


NO_VERBS = FallbackCause(
    "libibverbs is not installed",
    "Install libibverbs {where} (Debian, Ubuntu: libibverbs1 and ibverbs-providers; RHEL: libibverbs).",
)
NO_PROVIDER = FallbackCause(
    "libibverbs has no provider for the NICs",
    "Install the verbs provider {where} (Debian, Ubuntu: ibverbs-providers; RHEL: libibverbs), or the vendor's own.",
)
WRONG_PROVIDER = FallbackCause(
    "libibverbs's provider refuses the NICs' kernel driver",
    "Install the provider that comes with the kernel driver {where}; Broadcom's is libbnxt_re.",
)
NO_DEVICE_NODE = FallbackCause(
    "no RDMA device node can be opened",
    "Start the container with --device /dev/infiniband, or use an RDMA device plugin.",
)
# By variable, the settings that turn RDMA off.
SWITCHED_OFF = {
    "NCCL_IB_DISABLE": FallbackCause("RDMA is switched off", "Remove NCCL_IB_DISABLE {where}."),
    "NCCL_NET": FallbackCause("NCCL_NET asks for sockets", "Remove NCCL_NET {where}."),
    "FI_PROVIDER": FallbackCause("Libfabric is told to use TCP", "Remove FI_PROVIDER {where}."),
}
NO_IMEX_CHANNEL = FallbackCause(
    "the job has no IMEX channel",
    "Create /dev/nvidia-caps-imex-channels/channel0, as the driver's option NVreg_CreateImexChannel0=1 does, and "
    "give it to the job's container. On Kubernetes, give the pod a resource claim for the channel of a "
    "ComputeDomain.",
)
NO_IMEX_DAEMON = FallbackCause(
    "the IMEX daemon is not running",
    "Start nvidia-imex on each of the job's hosts, with all of them in /etc/nvidia-imex/nodes_config.cfg.",
)
