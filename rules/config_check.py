"""The entries of a config that do nothing on this host, which is usually a slip."""

from collections.abc import Iterator
from datetime import date

from hostcheck.collectors.names import matches
from hostcheck.rules.catalogue import all_rules
from hostcheck.rules.engine import Outcome
from hostcheck.rules.inputs import Views
from hostcheck.rules.known_bad import all_entries
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.roles import is_named_in


def idle_entries(views: Views, outcome: Outcome, hostname: str, today: date | None) -> Iterator[str]:
    policy, devices = views[Policy], views[Devices]
    if devices.all_nics_seen.known:
        nics = (*devices.nics, *devices.bare_cards)
        for key, patterns in (("fabric", policy.fabric_nics), ("other", policy.other_nics)):
            for pattern in patterns:
                if not any(is_named_in(nic, [pattern]) for nic in nics):
                    yield f'"{pattern}" in [nics] {key} matches no NIC here'
    for pattern in (*policy.drain_rules, *(silence.rule for silence in policy.silences)):
        if not any(matches(rule, pattern) for rule in all_rules()):
            yield f'"{pattern}" matches no rule'
    used = {silence for _, silence in outcome.silenced}
    failing = {finding.rule for finding in outcome.findings if finding.is_alarm}
    names = [name for gpu in devices.gpus for name in gpu.ids] + [name for nic in devices.nics for name in nic.ids]
    if policy.silences:
        names += [entry.id for entry in all_entries(policy.known_bad)]
    for silence in policy.silences:
        if silence in used:
            continue
        is_here = matches(hostname, silence.host)
        is_needed = any(matches(rule, silence.rule) for rule in failing)
        if is_here and silence.until and today and today > silence.until:
            yield f"the silence of {silence.rule} ({silence.reason}) ended on {silence.until}"
        elif is_here and is_needed and not any(matches(name, silence.subject) for name in names):
            yield f'the silence of {silence.rule} is for "{silence.subject}", which matches no device here'
