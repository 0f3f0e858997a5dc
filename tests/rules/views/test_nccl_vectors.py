"""Holds the model against answers from NCCL's own functions, where those are at hand."""

import ipaddress
import json

import pytest

from hostcheck.collectors.job.name_lists import MAX_DEVICES, parse_name_list, select_interfaces
from hostcheck.collectors.job.nccl_settings import Setting, Settings, parse_conf
from hostcheck.collectors.libraries import CURRENT
from hostcheck.collectors.nic.interfaces import Interface
from hostcheck.collectors.nic.rdma_records import Gid
from hostcheck.rules.views.nccl.gid_choice import choose_gid
from tests.places import SHARED

FACTS = SHARED / "facts"


def vectors(kind, answer):
    path = FACTS / f"nccl-{kind}-vectors.json"
    cases = [
        (case, version, expected)
        for case in (json.loads(path.read_text()) if path.exists() else [])
        for name, version in (("", CURRENT), ("2.21.5", (2, 21, 5)), ("2.27.7", (2, 27, 7)))
        if (expected := case.get("older", {}).get(name, case[answer])) != "crash"
    ]
    return pytest.mark.parametrize(("case", "version", "expected"), cases)


@vectors("hca", "selected")
def test_hca(case, version, expected):
    admits = parse_name_list(case["value"], version).admits
    ports = [(port, *port.rsplit(":", 1)) for port in case["devices"]]
    assert [port for port, name, number in ports if admits(name, int(number))][:MAX_DEVICES] == expected


@vectors("conf", "settings")
def test_conf(case, version, expected):
    found = {each.name: each.value for each in reversed(list(parse_conf(case["text"], "file", version)))}
    assert {name: value for name, value in found.items() if name not in case.get("stray", ())} == expected
    assert set(found) - set(expected) == set(case.get("stray", ()))


@vectors("ifname", "selected")
def test_ifname(case, version, expected):
    interfaces = [Interface(each["name"], tuple(each["addresses"]), each["running"]) for each in case["interfaces"]]
    assert select_interfaces(interfaces, case["value"], case["family"], version) == expected


@vectors("gid", "index")
def test_gid(case, version, expected):
    table = {each["index"]: Gid(ipaddress.IPv6Address(each["gid"]).packed, each["type"]) for each in case["gids"]}
    settings = Settings({name: Setting(name, value, "test") for name, value in case["env"].items()}, "")
    assert choose_gid(table, case["link_layer"], settings, version) == expected
