"""The facts that a report holds so that `compare` can compare its host with others. Unknown ones are left out."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from hostcheck.collectors.fact import Unseen
from hostcheck.collectors.host import Host
from hostcheck.rules.inputs import Views, argument_types, is_subject, view
from hostcheck.rules.views.fabric.rails import Rail, Rails
from hostcheck.rules.views.fleet.drift_fields import FIELDS, DriftField
from hostcheck.rules.views.fleet.job_parts import job_parts
from hostcheck.rules.views.job.jobs import Jobs
from hostcheck.rules.views.nccl.setups import NcclSetup, NcclSetups
from hostcheck.rules.views.nccl.software import Software
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.gpu_health import nvlink_clique

Value = str | Mapping[str, Sequence[str]]  # where a host's devices differ, their names by value

# These hold names, addresses or places for logs. Of the lists of devices, the effect is compared instead.
_OWN_TO_A_HOST = ("_HCA", "_IFNAME", "_HOSTID", "_COMM_ID", "_ADDR", "_ADDR_RANGE", "_DEBUG_FILE", "_DUMP_FILE")


class Inventory(NamedTuple):
    """Its fields are stored in reports, so their names stay as they are."""

    facts: Mapping[str, Value]  # by the keys of the drift fields
    settings: Mapping[str, str] | None
    cables: Sequence[tuple[str, str, str | None, str | None]]  # per rail: its place, its name, switch, switch port
    machine: int | None  # tells two reports of one machine from two machines of one name
    jobs: Sequence[Mapping[str, str]] = ()  # of those that span hosts: `id`, `key`, and their libraries' releases


@view
def inventory(views: Views, host: Host, devices: Devices, rails: Rails, setups: NcclSetups) -> Inventory:
    facts = {}
    for key, field in FIELDS.items():
        if (value := views.attempt(f"the inventory's {key}", partial(_read, field, views))) is not None:
            facts[key] = value
    hostname, clique = host.system.hostname.assuming(""), nvlink_clique(host)
    return Inventory(
        facts=facts,
        settings=views.attempt("the inventory's settings", lambda: _settings(setups.all[0], hostname)),
        cables=[_cable(rail, host) for rail in rails.all],
        machine=_machine(devices, rails),
        jobs=views.attempt("the inventory's jobs", lambda: list(job_parts(views[Jobs], views[Software], clique))) or (),
    )


def _read(field: DriftField, views: Views) -> Value | None:
    first, *others = argument_types(field.read)
    arguments: list[object] = [views[kind] for kind in others]
    if not is_subject(first):
        value = field.read(views[first], *arguments)
        return None if value is None else str(value)
    names: dict[str, list[str]] = {}
    device: object
    for device in views.known(first):
        try:
            value = field.read(device, *arguments)
        except Unseen:
            continue
        if value is not None:
            names.setdefault(str(value), []).append(str(device))
    return names if len(names) > 1 else next(iter(names), None)


def _settings(setup: NcclSetup, hostname: str) -> dict[str, str]:
    def general(value: str) -> str:
        return value.replace(hostname.partition(".")[0], "%h") if hostname and "/" in value else value

    return {
        name: general(setting.value)
        for name, setting in setup.settings.values.items()
        if name.startswith(("NCCL_", "RCCL_", "FI_PROVIDER")) and not name.endswith(_OWN_TO_A_HOST)
    }


def _cable(rail: Rail, host: Host) -> tuple[str, str, str | None, str | None]:
    place = f"{rail.nic.bdf or rail.nic.name}/{rail.port.number}"
    ends = [end for member in rail.members if (end := host.neighbours.assuming({}).get(member.name))]
    if not ends or len(ends) < len(rail.members):
        return place, str(rail), None, None
    return place, str(rail), " + ".join(sorted({end.switch for end in ends})), ends[0].port if len(ends) == 1 else None


def _machine(devices: Devices, rails: Rails) -> int | None:
    import zlib

    serials = [gid.address.hex() for rail in rails.all if (gid := rail.port.gids.assuming({}).get(0))]
    serials = [gpu.details.uuid for gpu in devices.gpus if gpu.details and gpu.details.uuid] or serials
    return zlib.crc32(serials[0].encode(errors="replace")) if serials else None
