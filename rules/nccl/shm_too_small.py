from collections.abc import Iterator

from hostcheck.collectors.host import Host
from hostcheck.collectors.libraries import NCCL, dotted
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, info, warning
from hostcheck.rules.views.job.jobs import Jobs
from hostcheck.rules.views.nccl.setups import NcclSetup

_MIB = 1 << 20
# The size of the proxy's pool of operations (ncclProxyOpsPool), by the release from which it holds.
_POOL_BYTES = {
    (2, 28): 34_210_176,
    (2, 27): 33_000_000,
    (2, 25): 31_900_000,
    (2, 24): 14_200_000,
    (2, 23): 10_500_000,
    (2, 12): 7_340_384,
}
_RANKS_AT_A_RINGS_ENDS = 2  # One rank receives from the network, and another sends.


@rule("nccl-shm-too-small", scope="config", commands=("run", "nccl"))
def too_small(setup: NcclSetup, host: Host, jobs: Jobs) -> Iterator[Finding | Unchecked]:
    """`/dev/shm` is too small for the ranks that use the network.

    Each takes up to 33 MiB per communicator, and a container gets 64 MiB by default. The first collective then fails
    with "No space left on device".

    It is only a note if two ranks fit but not all of them, because NCCL may not connect them all, or if the job has
    connected. Other programs' use is not counted.
    """
    environment = setup.environment
    pool = next((size for since, size in _POOL_BYTES.items() if environment.version >= since), None)
    # A host's own /dev/shm is seldom limited, and under --host-root hostcheck sees only its container's.
    is_of_jobs = setup.is_job or (environment.shm_bytes.known and not host.system.vantage.has_host_root)
    if not (pool and is_of_jobs and setup.gpus and environment.library is NCCL):
        raise NotApplicable
    size = environment.shm_bytes.value
    if size is None or size >= pool * len(setup.gpus):
        return
    has_connected = any(setup.process.pid in job.members and job.has_connected.or_none() for job in jobs.all)
    will_fail = size < pool * min(len(setup.gpus), _RANKS_AT_A_RINGS_ENDS) and not has_connected
    release = f"NCCL {dotted(environment.found_version)}" if environment.found_version else "a current NCCL"
    finding = (warning if will_fail else info)(
        setup,
        f"/dev/shm is too small, so a job that spans hosts {'will' if will_fail else 'may'} fail in a collective",
        evidence=[
            f"{environment.shm_bytes.origin}: /dev/shm has {size / _MIB:.0f} MiB",
            f"{release} takes {pool / _MIB:.1f} MiB for each rank that uses the network, "
            f"so there is room for {size // pool} of {len(setup.gpus)}",
        ],
        fix=_how_to_enlarge(setup, host),
    )
    yield setup.graded(finding)


def _how_to_enlarge(setup: NcclSetup, host: Host) -> str:
    if setup.is_in_pod:
        return "Mount an emptyDir volume with medium: Memory at /dev/shm in the pod."
    if setup.environment.in_container or host.system.in_container:
        return "Start the container with --shm-size=8g or --ipc=host."
    return "Raise the size= option of /dev/shm to 8G or more, in /etc/fstab or wherever it is mounted, and remount it."
