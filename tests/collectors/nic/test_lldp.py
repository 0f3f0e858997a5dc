import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcheck.collectors.host import collect
from hostcheck.collectors.nic.lldp_frame import parse_frame
from hostcheck.collectors.nic.queries import dcb, heard
from hostcheck.collectors.nic.tools.lldpctl import LLDPCTL, Neighbour, parse_lldp
from hostcheck.collectors.sources.answer_cache import AnswerCache
from hostcheck.collectors.sources.netlink import pack_attribute
from tests.builder import gpu_server
from tests.checking import check
from tests.links import ROCE_ON_3, frame, lldp_text, tlv

LEAF = Neighbour("leaf-0", "swp1", True, 9216, (3,), False, ROCE_ON_3)
names = st.text(st.characters(min_codepoint=0x21, max_codepoint=0x7E), min_size=1, max_size=40)
settings = st.fixed_dictionaries(
    {
        "name": names,
        "port": names,
        "pfc": st.none() | st.sets(st.integers(0, 7)).map(lambda each: tuple(sorted(each))),
        "apps": st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7), st.integers(0, 65535)), max_size=9).map(tuple),
        "willing": st.booleans(),
        "bridge": st.booleans(),
    }
)


def from_wire(data):
    return parse_lldp(parse_frame(data, "rail0").text)


def test_the_bytes_that_a_real_leaf_sends():
    more = tlv(127, bytes.fromhex("0080c20b0808")) + tlv(127, bytes.fromhex("0080c20c006312b7"))
    assert from_wire(frame(pfc=None, more=more)) == {"rail0": LEAF}


@given(settings, st.integers(576, 65535))
def test_a_frame_and_lldpds_text_say_what_the_switch_was_set_to(told, size):
    willing = told["willing"] and told["pfc"] is not None
    neighbour = Neighbour(told["name"], told["port"], told["bridge"], size, told["pfc"], willing, told["apps"])
    expected = {"rail0": neighbour._replace(is_host=not told["bridge"])}
    text = lldp_text("rail0", frame=size, **told)
    assert from_wire(frame(size=size, **told)) == parse_lldp(text) == parse_lldp(LLDPCTL.keep(text)) == expected


@given(st.lists(st.tuples(st.sampled_from([1, 2, 3, 4, 5, 7, 127]), st.binary(max_size=300))), st.integers(0, 400))
def test_no_frame_speaks_for_another_interface_or_holds_a_control_character(entries, cut):
    data = frame(more=b"".join(tlv(*each) for each in entries))
    for each in (data, data[:cut], data[:14] + data[14 + cut :]):
        with contextlib.suppress(ValueError):
            lines = parse_frame(each, "rail0").text.splitlines()
            assert all(line.startswith("lldp.rail0.") and line.isprintable() for line in lines)


def test_a_name_cannot_bring_a_line_of_its_own():
    found = from_wire(frame(name="a\x1b[2J\nlldp.rail1.chassis.name=b"))
    assert {name: each.switch for name, each in found.items()} == {"rail0": "a [2J lldp.rail1.chassis.name=b"}


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (frame()[:-5], "cut short"),
        (frame()[:14] + tlv(5, b"leaf"), "does not begin"),
        (frame()[:14] + tlv(1, b"") + tlv(2, b"") + tlv(3, b""), "empty"),
        (bytes(6) + frame()[6:], "not LLDP"),
    ],
)
def test_a_bad_frame_is_refused_with_its_cause(data, why):
    with pytest.raises(ValueError, match=why):
        parse_frame(data, "rail0")


@pytest.mark.parametrize(
    ("old", "new", "lost"),
    [
        ("=08,08", "=08", {"pfc": None}),
        ("=08,08", "=zz,08", {"pfc": None}),
        ("12,B7", "12", {"apps": ()}),
        ("mfs=9216", "mfs=0", {"frame_bytes": None}),
        ("00,80,C2", "00,90,69", {"pfc": None, "apps": ()}),
    ],
)
def test_a_damaged_or_foreign_tlv_costs_only_itself(old, new, lost):
    text = lldp_text("rail0", "leaf-0", apps=ROCE_ON_3).replace(old, new)
    assert parse_lldp(text) == {"rail0": LEAF._replace(**lost)}


def test_the_settings_are_the_switchs_and_not_those_of_an_agent_or_of_its_cdp():
    agent = lldp_text("rail0", "agent", pfc=(1,), willing=True, bridge=False)
    cdp = lldp_text("rail0", "leaf-0", pfc=None, frame=None)
    assert parse_lldp(agent + cdp + lldp_text("rail0", "leaf-0", apps=ROCE_ON_3)) == {"rail0": LEAF}


def test_a_snapshot_keeps_no_vendors_tlv():
    serial = "".join(f"lldp.e.unknown-tlvs.unknown-tlv{x}\n" for x in (".oui=00,90,69", ".subtype=1", "=58,58"))
    assert "58,58" not in LLDPCTL.keep(lldp_text("e", "leaf-0") + serial)


def test_what_was_heard_holds_for_its_time_to_live_and_the_newest_switch_counts(tmp_path, monkeypatch):
    def standing(at, *frames):
        monkeypatch.setattr(heard, "now", lambda: at)
        heard.note(AnswerCache(tmp_path, lambda: "boot"), "rail0", [parse_frame(each, "rail0") for each in frames])
        return [each.port for each in parse_lldp(heard.ask(AnswerCache(tmp_path, lambda: "boot"), "rail0")).values()]

    assert standing(0, frame(port="old")) == standing(119) == ["old"]
    assert standing(119, frame(port="new")) == ["new"]
    assert standing(119, frame(port="new", seconds=0)) == ["old"]
    assert standing(120) == []
    standing(200, *(frame(port=f"flood{number}") for number in range(100)))
    assert heard.ask(AnswerCache(tmp_path, lambda: "boot"), "rail0").count("via=") == 4
    assert heard.ask(AnswerCache(tmp_path, lambda: "another boot"), "rail0") == ""


def test_the_old_switch_is_forgotten_when_the_link_comes_up_again(tmp_path, monkeypatch):
    def switch_ports(drops, carrier, *frames):
        (tmp_path / "rail0/carrier_down_count").write_text(f"{drops}\n")
        (tmp_path / "rail0/carrier").write_text(f"{carrier}\n")
        answer_cache = AnswerCache(tmp_path, lambda: "boot")
        heard.note(answer_cache, "rail0", [parse_frame(each, "rail0") for each in frames])
        return [each.port for each in parse_lldp(heard.ask(answer_cache, "rail0")).values()]

    (tmp_path / "rail0").mkdir()
    monkeypatch.setattr(heard, "_INTERFACES", tmp_path)
    assert switch_ports(0, 1, frame(port="old")) == ["old"]
    assert switch_ports(1, 0) == ["old"]
    assert switch_ports(1, 1) == []
    assert switch_ports(1, 1, frame(port="new")) == ["new"]


def test_our_listener_fills_in_what_lldpd_lacks():
    server = gpu_server(2)
    server.nics[1].switch = None
    for number in range(2):
        server.files[f"/queries/lldp_rail{number}.json"] = json.dumps(lldp_text(f"rail{number}", f"heard-{number}"))
    assert [each.pfc for each in collect(server.capture()).neighbours.value.values()] == [(3,), (3,)]


@pytest.mark.parametrize(("pfc", "expected"), [(b"\x08\x08", [3]), (b"\x08\x00", []), (b"\0\0", None)])
def test_dcbs_peer_counts_only_if_the_driver_has_filled_it_in(pfc, expected):
    apps = pack_attribute(6, pack_attribute(1, b"\3\3\xb7\x12"))
    answer = dcb.decode(bytes(4) + pack_attribute(13, pack_attribute(5, pfc + bytes(134)) + apps))
    assert (answer.get("peer_pfc"), answer["peer_apps"]) == (expected, [[3, 3, 4791]])


def test_a_port_that_has_just_gone_down_still_has_its_switchs_name():
    server = gpu_server(3, switch=None)
    server.nics[1].state = "DOWN"
    server.files["/queries/lldp_rail1.json"] = json.dumps(lldp_text("rail1", "heard-1"))
    assert "heard-1 port swp1" in check(server).finding("rdma-port-down").advice
