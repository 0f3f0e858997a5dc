"""Finds the firewall that is in force. Without CAP_NET_ADMIN, the tools' files stand for the kernel's ruleset."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from hostcheck.collectors.fact import NOT_NEEDED, Absent, Cause, Fact, Known, Unknown
from hostcheck.collectors.nic.firewall.records import InputFilter
from hostcheck.collectors.sources.base import Source, keep_lines

Filters = tuple[InputFilter, ...]

_LISTING = "nft list ruleset"
_DENIED = "listing the firewall's rules takes root with CAP_NET_ADMIN"
_DEFAULT_PORTS = "32768 60999"
_UNITS = "/etc/systemd/system"


class Firewall(NamedTuple):
    filters: tuple[Fact[Filters], ...] = ()  # by tool; none if the host shows no firewall
    ports: Fact[range] = NOT_NEEDED  # those that the kernel hands to a listener that asks for none


def read_firewall(source: Source, runs_firewalld: Fact[bool]) -> Firewall:
    listed = _listed(source)
    tables = listed.assuming(())
    found: list[Fact[Filters]] = []
    if (has_ufw := _has_ufw(source)).assuming(True) and _may_be_loaded(source, listed):
        from hostcheck.collectors.nic.firewall import ufw

        found.append(has_ufw.map(lambda _: ufw.read_filters(source, tables)))
        tables = tuple(each for each in tables if not ufw.is_its_table(each))
    has_firewalld = runs_firewalld.or_none() or _is_enabled(source, "firewalld")
    if has_firewalld and not any(each.tool == "firewalld" for each in tables):
        from hostcheck.collectors.nic.firewall import firewalld

        is_in_force = runs_firewalld.assuming(not listed.known)
        found.append(Known(is_in_force, firewalld.FOLDER).map(partial(firewalld.read_filters, source)))
    if listed.known:
        if tables:
            found.append(Known(tables, listed.origin))
    elif _is_enabled(source, "nftables"):
        from hostcheck.collectors.nic.firewall.nftables_files import read_filters

        found.append(read_filters(source))
    elif not found and not listed.absent and listed.cause is not Cause.NOT_CAPTURED:
        found.append(listed)
    if not found:
        return Firewall()
    ports = source.attribute("/proc/sys/net/ipv4/ip_local_port_range").if_absent(_DEFAULT_PORTS)
    return Firewall(tuple(found), ports.map(lambda text: _port_range(text.split())))


def _port_range(ends: Sequence[str]) -> range:
    first, last = map(int, ends)
    if not 0 < first <= last < 1 << 16:
        raise ValueError(ends)
    return range(first, last + 1)


def _listed(source: Source) -> Fact[Filters]:
    """Return the kernel's filters.

    They are absent if nft is missing or nftables is not loaded, since nft would load it.
    """
    if source.live and not _has_nftables(source):
        return Absent(_LISTING)
    if not source.live and not any(name.startswith("nft_") for name in source.stored_commands()):
        return Unknown(_LISTING, Cause.NOT_CAPTURED)
    from hostcheck.collectors.nic.tools.nft import RULESET

    ran = source.command(*RULESET.argv(), keep=RULESET.keep)
    if ran.known and ran.value.status != 0:
        is_denied = "not permitted" in ran.value.error or "must be root" in ran.value.error
        return Unknown(_LISTING, _DENIED if is_denied else "nft failed")
    return ran.map(lambda output: RULESET.parse(output.text))


def _has_nftables(source: Source) -> bool:
    scan = source.unrecorded()
    if scan.exists("/sys/module/nf_tables").assuming(False) or not scan.exists("/proc/modules").assuming(True):
        return True
    kernel = scan.attribute("/proc/sys/kernel/osrelease").assuming("")
    return "/nf_tables.ko" in scan.text(f"/lib/modules/{kernel}/modules.builtin").assuming("")


def _has_ufw(source: Source) -> Fact[bool]:
    setting = source.text("/etc/ufw/ufw.conf", keep_lines("ENABLED="))
    if setting.absent or setting.cause is Cause.NOT_CAPTURED:
        return Known(False, setting.origin)
    return setting.map(lambda text: "yes" in text.rpartition("ENABLED=")[2].lower())


def _may_be_loaded(source: Source, listed: Fact[Filters]) -> bool:
    """Return whether ufw's rules may be in force.

    They are in nftables, or in the kernel's older tables, which nft does not list.
    """
    if not listed.known or any(name.startswith("ufw") for each in listed.value for name in each.chains):
        return True
    return "filter" in source.text("/proc/net/ip_tables_names").if_absent("").assuming("filter")


def _is_enabled(source: Source, service: str) -> bool:
    links = (f"{_UNITS}/{target}.target.wants/{service}.service" for target in ("multi-user", "sysinit"))
    return any(source.link(link).known or source.exists(link).or_none() for link in links)
