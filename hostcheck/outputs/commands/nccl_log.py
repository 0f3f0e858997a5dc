"""The report on a job's logs: each host's network, the hosts that differ, and the findings."""

from hostcheck.collectors.names import fold
from hostcheck.outputs.report.json import dump, outcome_fields
from hostcheck.outputs.report.text import counted, headline, join_blocks, outcome_blocks
from hostcheck.outputs.terminal import Screen
from hostcheck.rules.engine import Outcome
from hostcheck.rules.views.nccl.logged import LoggedHost, LoggedJob, together

_WORDS: dict[object, str] = {
    "rdma": "RDMA",
    "socket": "TCP",
    "mixed": "both RDMA and TCP",
    None: "transport not shown",
    True: "GPUDirect",
    False: "no full GPUDirect",
}


def render_text(job: LoggedJob, outcome: Outcome, screen: Screen) -> str:
    named = sum(host.is_named for host in job.hosts)
    title = counted(named, "host") if named > 1 else together(job.hosts).label
    alike: dict[str, list[LoggedHost]] = {}
    for host in job.hosts:
        alike.setdefault(_described(host), []).append(host)
    lines = [headline(title, outcome, screen)]
    lines += [screen.wrap(f"{together(hosts)}: {text}", "  ") for text, hosts in alike.items()]
    differences = [
        screen.wrap(f"{together(hosts)}: {_contrast(usual, value)}", "Differs: ")
        for _, usual, value, hosts in job.differences()
    ]
    return join_blocks(["\n".join(lines), "\n".join(differences), *outcome_blocks(outcome, screen)])


def _described(host: LoggedHost) -> str:
    text = "unknown transport" if host.networks and not host.transport else _WORDS[host.transport]
    text += f" ({', '.join(host.networks)})" if host.networks else ""
    text += f" on {fold(host.devices)}" if host.devices else ""
    if host.spans_hosts is False:
        text += ", unused: no traffic crosses the network"
    elif host.gpudirect is not None and host.transport != "socket":
        text += f", {_WORDS[host.gpudirect]}"
    return text + (f", {host.version}" if host.version else "")


def _contrast(usual: object, value: object) -> str:
    if isinstance(usual, tuple) and isinstance(value, tuple):
        changes = {"lacks": set(usual) - set(value), "also uses": set(value) - set(usual)}
        return " and ".join(f"{word} {fold(names)}" for word, names in changes.items() if names)
    return f"{_WORDS.get(value, value)}, where the others have {_WORDS.get(usual, usual)}"


def render_json(job: LoggedJob, outcome: Outcome, files: list[str]) -> str:
    listed = [host.devices for host in job.hosts if host.devices is not None]
    return dump(
        outcome_fields(together(job.hosts).label, outcome)
        | {
            "gpus": [],
            "nics": [],
            "nccl": {
                "transport": job.transport or "unknown",
                "devices": list(dict.fromkeys(name for names in listed for name in names)) if listed else None,
                "gpudirect": job.gpudirect,
            },
            "files": files,
            "hosts": [
                {
                    "name": host.name if host.is_named else None,
                    "transport": host.transport or "unknown",
                    "networks": host.networks,
                    "devices": host.devices,
                    "gpudirect": host.gpudirect,
                    "spans_hosts": host.spans_hosts,
                    "library": host.version,
                }
                for host in job.hosts
            ],
            "differences": [
                {"field": field, "usual": usual, "value": value, "hosts": [host.name for host in hosts]}
                for field, usual, value, hosts in job.differences()
            ],
        }
    )
