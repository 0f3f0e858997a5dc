"""Recognizes the daemons that rules ask about. A name is not enough, because any user can choose a process's name."""

from hostcheck.collectors.fact import Cause, Fact, Known
from hostcheck.collectors.job.cgroups import Cgroup, read_cgroup
from hostcheck.collectors.job.process import CAP_SYS_ADMIN, Status, has_capability, has_own_users, read_status
from hostcheck.collectors.sources.base import Source

LAUNCHERS = frozenset({"slurmd", "containerd", "dockerd", "crio", "pbs_mom"})
# The kernel cuts a name at 15 characters.
KUBELETS = frozenset({"kubelet", "k3s", "k3s-agent", "k3s-server", "kubelite"})
IMEX_DAEMON = "nvidia-imex"
_NAMES = LAUNCHERS | KUBELETS | {IMEX_DAEMON, "nv-fabricmanage", "nvidia-persiste", "firewalld"}
_SERVICES = {"nv-fabricmanage": "nvidia-fabricmanager", "nvidia-persiste": "nvidia-persistenced"}
_FIRST_USER_UID = 1000


def read_daemon_name(source: Source, pid: int) -> Fact[str]:
    """Return a process's name if it is the name of a known daemon, and otherwise ""."""
    name = source.text(f"/proc/{pid}/comm", lambda text: text if text.removesuffix("\n") in _NAMES else "", 64)
    return name.map(str.strip)


def is_daemon(source: Source, pid: int, name: str) -> Fact[bool]:
    """Return whether a process with a daemon's name was started by the system or its administrator."""

    def decide(status: Status) -> bool:
        if name == IMEX_DAEMON:
            return True  # Kubernetes runs it in a plain pod, and some sites in the job itself.
        cgroup = read_cgroup(source, pid).assuming(Cgroup())
        if name in _SERVICES and cgroup.nvidia_service == _SERVICES[name]:
            return True  # under whatever account the site has made for it
        if cgroup.slurm_job or any(int(uid) >= _FIRST_USER_UID for uid in status["Uid"]):
            return False
        if cgroup.pod_uid or len(status.get("NSpid", ())) > 1:
            # Anyone may be root in a container. One that runs a daemon for the host is privileged.
            return has_capability(status, CAP_SYS_ADMIN) and not has_own_users(source, pid)
        # A set-user-ID program takes the name of the link that it was started by.
        return not cgroup.is_login or source.link_name(f"/proc/{pid}/exe").assuming(name).startswith(name[:3])

    is_one = read_status(source, pid).map(decide)
    has_only_name = not source.live and (is_one.absent or is_one.cause is Cause.NOT_CAPTURED)
    return Known(True, is_one.origin) if has_only_name else is_one
