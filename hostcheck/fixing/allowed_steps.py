"""The commands and edits that a plan made from a report may hold.

A report is untrusted input, and its plan is run as root. Quoting keeps an argument from becoming a command, but a
forged step could simply name another command. So each step must have a form that one of the rules gives.
"""

import re
from collections.abc import Iterable

from hostcheck.collectors.errors import InputError
from hostcheck.rules.finding import Finding
from hostcheck.rules.steps import Step

_NAME = r"[^\s/-][^\s/]*"  # of an interface or a device. It cannot be taken for an option or a path
_ADDRESS = r"[0-9a-fA-F]+:[0-9a-fA-F:.]+"
_LAUNCHER = r"(slurmd|containerd|docker|crio|pbs)"

# By how the step is made to last, since `--persist` writes the arguments of some commands into files.
_COMMANDS = {
    "script": (
        rf"setpci -s {_ADDRESS} ECAP_ACS\+0x6\.w=0000",
        rf"ip link set {_NAME} (up|mtu \d+)",
        rf"ethtool -A {_NAME} rx (on|off) tx (on|off)",
        rf"mlnx_qos -i {_NAME} --(trust|dscp2prio|pfc) [\w,]+",
        rf"dcb (ets set|pfc set|app replace) dev {_NAME}( \w[\w:-]*)+",
        r"nicctl update (qos|port)( [\w-]+)+",
    ),
    "sysctl.d": (r"sysctl -w( (kernel\.numa_balancing|net/ipv4/conf/[^\s/=]+/arp_(ignore|announce))=\d)+",),
    "modules-load.d": (r"modprobe (nvidia_peermem|ib_uverbs)",),
    "enable": (r"systemctl restart nvidia-fabricmanager",),
    None: (rf"nvidia-smi -i {_ADDRESS} --power-limit [\d.]+", r"systemctl (daemon-reload|restart slurmd)"),
}
# Each edit is matched as "PATH NAME CONTENT", by what it writes and how it is made to last.
_EDITS: dict[tuple[str, str | None], str] = {
    ("attribute", "script"): (
        rf"/sys/(class/net/{_NAME}/ecn|class/infiniband/{_NAME}/tc|kernel/(config/(bnxt_re|irdma)|debug/mlx5)/{_NAME})"
        r"(/\w+)+ (TRAFFIC_CLASS|CNP_DSCP|CNP_PRIORITY)? -?\d+"
    ),
    (
        "line",
        None,
    ): r"/(\S*/)?[\w.-]*[nr]ccl[\w.-]*\.conf ([NR]CCL_\w+ |(?P<name>NCCL_(IB|NET|SOCKET)_\w+) (?P=name)=[^\s/]+)",
    ("file", None): (
        rf"/etc/systemd/system/{_LAUNCHER}\.service\.d/hostcheck-memlock\.conf  \[Service\]\nLimitMEMLOCK=infinity\n"
    ),
}
_MOST_CHARACTERS = 2000


def refuse_unknown_steps(findings: Iterable[Finding], source: str) -> None:
    """Raise InputError if a script would run a step that no rule gives."""
    for finding in findings:
        for step in finding.steps:
            if step.is_applied and not is_allowed(step):
                shown = (step.command or f"write to {step.path}")[:200]
                raise InputError(
                    f"{source}: {finding.rule} has a step that hostcheck does not accept from a report ({shown}). "
                    "Run `hostcheck fix` on the host, or on a snapshot of it"
                )


def is_allowed(step: Step) -> bool:
    """Return True if a change or an edit has one of the known forms."""
    words = (*step.argv, step.path, step.name, step.device, step.waits_for)
    whole = "".join((*words, step.content))
    if len(whole) > _MOST_CHARACTERS or "\0" in whole:
        return False
    if any(re.search(r"\s", word) or ".." in word.split("/") for word in words):
        return False
    if step.kind == "change":
        forms = () if step.writes else _COMMANDS[step.at_boot]
        return any(re.fullmatch(form, " ".join(step.argv), re.ASCII) for form in forms)
    form = None if step.argv else _EDITS.get((step.writes, step.at_boot))
    return bool(form and re.fullmatch(form, f"{step.path} {step.name} {step.content}", re.ASCII))
