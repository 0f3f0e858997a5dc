"""`hostcheck nccl`: the chain of NCCL's decisions, and the settings that are right."""

from collections.abc import Iterable, Iterator

from hostcheck.checking import Report
from hostcheck.collectors.fact import Unseen
from hostcheck.collectors.host import Host
from hostcheck.collectors.libraries import dotted
from hostcheck.collectors.names import fold
from hostcheck.collectors.nic.rdma_records import ETHERNET
from hostcheck.outputs.report.json import dump, report_fields
from hostcheck.outputs.report.text import headline, join_blocks, outcome_blocks
from hostcheck.outputs.terminal import Screen, export_line
from hostcheck.rules.views.fabric.suggestion import Suggestion
from hostcheck.rules.views.nccl import bootstrap
from hostcheck.rules.views.nccl.gid_choice import choose_gid
from hostcheck.rules.views.nccl.gpudirect import GpuDirect, GpuDirects, mechanism_of
from hostcheck.rules.views.nccl.pods import gids_of
from hostcheck.rules.views.nccl.rings import Rings, rings_of
from hostcheck.rules.views.nccl.setups import NcclSetup, NcclSetups
from hostcheck.rules.views.nccl.software import Software, record, spelled_record
from hostcheck.rules.views.nccl.transport import Decision, TransportChoice, TransportChoices
from hostcheck.rules.views.transports.gpu_initiated import hindrance_of, needed_transport
from hostcheck.rules.views.transports.uses import LibraryUse, LibraryUses

_AGAINST_RDMA = ("nccl-tcp-fallback-live", "nccl-socket-interface", "roce-gid-invalid")
_MARKS = {True: ("ok", "ok"), False: ("NO", "critical"), None: ("?", "dim")}


def steps(report: Report) -> list[Decision]:
    setup = report.views[NcclSetups].all[0]
    choice = report.views[TransportChoices].of(setup)
    if setup.environment.no_prediction is not None:
        return choice.steps
    direct = report.views[GpuDirects].of(setup)
    later = _later_steps(
        ("GID", _gids(setup, choice, report.host)),
        ("bootstrap", _bootstrap(setup)),
        ("rings", _rings(rings_of(setup, report.views), direct.for_every_gpu) if len(choice.nics) > 1 else ()),
        ("GPUDirect", _gpudirect(setup, direct) if choice.ports else ()),
    )
    return [_library(setup), *choice.steps, *later]


def _later_steps(*parts: tuple[str, Iterable[tuple[bool | None, str]]]) -> list[Decision]:
    found: list[Decision] = []
    for name, more in parts:
        try:
            found += (Decision(name, passed, reason) for passed, reason in more)
        except Unseen as unseen:
            found.append(Decision(name, None, str(unseen)))
    return found


def _other_libraries(report: Report) -> list[LibraryUse]:
    """Return the transfer libraries of the process that was asked about."""
    pid = report.views[NcclSetups].all[0].process.pid
    uses = []
    for use in report.views[LibraryUses].all:
        if any(rank.pid == pid for rank in use.ranks):
            uses.append(use)
    return uses


def _steps_of(use: LibraryUse, host: Host) -> list[Decision]:
    environment = use.setup.environment
    name = f"{use.library.engine or use.library.name} {dotted(environment.found_version or ())}".strip()
    later = _later_steps(
        ("GID", _gids(use.setup, use.choice, host)),
        ("GPUDirect", _kernel_support(use.setup, host) if use.choice.ports and use.setup.gpus else ()),
        ("GPU-initiated", _gpu_initiated(use, host)),
    )
    return [Decision("library", True, f"{name}, at {environment.path}"), *use.choice.steps, *later]


def _kernel_support(setup: NcclSetup, host: Host) -> Iterator[tuple[bool, str]]:
    mechanism = mechanism_of(setup, host).value
    yield (
        bool(mechanism),
        f"the kernel supports it by {mechanism}"
        if mechanism
        else "the kernel offers no mechanism that this library uses",
    )


def _gpu_initiated(use: LibraryUse, host: Host) -> Iterator[tuple[bool, str]]:
    if needed := needed_transport(use):
        hindrance = hindrance_of(use, needed[0], host)
        yield not hindrance, hindrance.what if hindrance else f"{needed[0].name} is running"


def _library(setup: NcclSetup) -> Decision:
    environment = setup.environment
    if release := environment.versions.releases.get(environment.library.key):
        return Decision("library", True, f"{environment.name} {release.text}, at {release.origin}")
    found = f"{environment.path} shows no version" if environment.path else "none found"
    return Decision("library", True, f"{found}, so a current {environment.name} is assumed")


def _gids(setup: NcclSetup, choice: TransportChoice, host: Host) -> Iterator[tuple[bool, str]]:
    groups: dict[tuple[bool, str], list[str]] = {}
    for nic, port in (pair for pair in choice.ports if pair[1].link_layer.or_none() == ETHERNET):
        table = gids_of(nic, port, setup, host)
        index = choose_gid(table, ETHERNET, setup.settings, setup.environment.version)
        gid = table.get(index)
        kind = (
            f"{gid.type}, {'IPv4' if gid.is_ipv4 else 'IPv6' if gid.is_routable else 'link-local'}" if gid else "empty"
        )
        is_good = gid is not None and gid.is_routable_v2
        groups.setdefault((is_good, f"index {index} ({kind})"), []).append(nic.name)
    for (is_good, entry), nics in groups.items():
        yield is_good, f"{entry} on {fold(nics)}: {setup.setting_line(setup.variables.gid_index)}"


def _bootstrap(setup: NcclSetup) -> Iterator[tuple[bool, str]]:
    chosen = bootstrap.chosen_interface(setup)
    which = f"{chosen.name} ({chosen.addresses[0]})" if chosen else "no interface"
    setting = setup.setting_line(bootstrap.deciding_setting(setup))
    yield bool(chosen and bootstrap.reaches_other_hosts(chosen)), f"{which}: {setting}"


def _rings(rings: Rings, has_gpudirect: bool | None) -> Iterator[tuple[bool | None, str]]:
    if not (rings.used or rings.why):
        return
    groups = {"use": rings.used, "may use": rings.may_use, "leave out": rings.left_out}
    reason = ", and ".join(f"{verb} {fold(map(str, nics))}" for verb, nics in groups.items() if nics)
    if rings.may_use or rings.left_out:
        reason += f": {rings.why}"
    yield None if rings.may_use else True, reason
    if rings.gpudirect is None and has_gpudirect:
        yield None, "may send through a NIC that is far from the GPU, and so without GPUDirect"


def _gpudirect(setup: NcclSetup, direct: GpuDirect) -> Iterator[tuple[bool, str]]:
    if not (mechanism := direct.mechanism.value):
        yield False, "neither a peer-memory module nor DMA-BUF"
        return
    yield True, f"by {mechanism}, up to {direct.level}: {setup.setting_line(setup.variables.gpudirect_level)}"
    if direct.sends_off_because:
        yield False, f"off for sending: {direct.sends_off_because}"
    groups: dict[tuple[bool, str], list[str]] = {}
    for reach in (fact.value for fact in direct.reaches):
        groups.setdefault((reach.is_allowed, reach.path), []).append(str(reach.gpu))
    for (is_allowed, path), gpus in groups.items():
        yield is_allowed, f"{fold(gpus)}: {'on' if is_allowed else 'off'}, with a NIC at distance {path}"


def as_json(report: Report) -> str:
    fields = report_fields(report)
    fields["nccl"]["steps"] = [step._asdict() for step in steps(report)]
    rings = rings_of(report.views[NcclSetups].all[0], report.views)
    fields["nccl"]["rings"] = {
        "used": list(map(str, rings.used)),
        "may_use": list(map(str, rings.may_use)),
        "left_out": list(map(str, rings.left_out)),
        "gpudirect": rings.gpudirect,
    }
    fields["libraries"] = [_library_fields(use, report.host) for use in _other_libraries(report)]
    return dump(fields)


def _library_fields(use: LibraryUse, host: Host) -> dict[str, object]:
    return {
        "library": use.library.key,
        "transport": use.choice.transport.assuming("unknown"),
        "devices": [nic.name for nic in use.choice.nics],
        "steps": [step._asdict() for step in _steps_of(use, host)],
    }


def as_text(report: Report, screen: Screen) -> str:
    setup = report.views[NcclSetups].all[0]
    choice = report.views[TransportChoices].of(setup)
    outcomes = {"rdma": f"will use RDMA ({choice.network}) on {fold(map(str, choice.nics))}", "socket": "will use TCP"}
    outcome = outcomes.get(
        choice.transport.assuming(""), "will fail to start" if choice.is_fatal else "may use RDMA or TCP"
    )
    failed = [each.rule for each in report.outcome.findings if each.is_alarm and each.rule in _AGAINST_RDMA]
    if failed and choice.transport.or_none() == "rdma":
        outcome = f"is set up for RDMA, but see {failed[0]} below"
    where = f"In {setup.label}" if setup.label else "In this environment"
    lines = [
        headline(report.hostname, report.outcome, screen),
        screen.wrap(f"{where}, {setup.environment.name} {outcome}."),
    ]
    if report.host.processes.is_node.or_none() and not setup.label and not setup.is_in_pod:
        lines.append(screen.wrap("This is a Kubernetes node, and its pods may differ. Check a pod with --pod."))
    blocks = ["\n".join(lines), _chain(steps(report), screen)]
    for use in _other_libraries(report):
        blocks += [screen.wrap(f"{use.library.title} {_outcome_of(use)}."), _chain(_steps_of(use, report.host), screen)]
    return join_blocks([*blocks, _versions(report, screen), *outcome_blocks(report.outcome, screen)])


def _outcome_of(use: LibraryUse) -> str:
    if use.choice.obstacle:
        return "cannot use RDMA"
    if not use.choice.transport.known:
        return "may or may not use RDMA"
    return f"can use RDMA on {fold(map(str, use.choice.nics))}"


def _chain(found: Iterable[Decision], screen: Screen) -> str:
    chain = []
    for step in found:
        mark, style = _MARKS[step.passed]
        line = screen.wrap(step.reason, f"  {mark:4}{step.name:15}")
        chain.append(line.replace(mark, screen.paint(mark, style), 1))
    return "\n".join(chain)


def as_exports(suggestions: Iterable[Suggestion]) -> str:
    return "".join(f"# {reason}\n{export_line(name, value)}\n" for name, value, reason in suggestions)


def _versions(report: Report, screen: Screen) -> str:
    versions = spelled_record(record(report.views[Software].stacks[:1]))
    return screen.wrap(f"{versions}.", "Versions: ") if versions else ""
