import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcheck.collectors.nic.link_records import Gauge, LinkReading, reading_of
from hostcheck.collectors.nic.module_memory import decode_module
from hostcheck.collectors.nic.tools.ethtool_module import parse_module
from hostcheck.collectors.nic.tools.mlxlink import parse_mlxlink
from tests.collectors.tool_texts import damaged
from tests.links import mlxlink_json, mlxlink_text, module_memory, module_text

levels = st.tuples(*[st.integers(0, 65535).map(lambda raw: raw / 10_000)] * 4)


def from_memory(pages, reads=None):
    def read(page, offset, length):
        assert offset // 128 == (offset + length - 1) // 128 and (offset >= 128 or not page), "the kernel refuses it"
        (reads if reads is not None else set()).update((page, at) for at in range(offset, offset + length))
        return bytes(pages[page][offset : offset + length])

    return reading_of(decode_module(read))


def test_a_modules_readings_and_warning_limits():
    assert from_memory(module_memory(channels=4)) == LinkReading(
        "EX-400G-DR4",
        Gauge((55,), (0, 70)),
        Gauge((2.79, 2.55, 3.01, 2.3), (-6.02, 5.05)),
        Gauge((1.76,) * 4, (-3.98, 5.05)),
    )


@given(levels, levels, st.integers(-160, 500).map(lambda quarters: quarters / 4), st.sampled_from([4, 8]))
def test_a_modules_memory_and_ethtools_text_are_read_alike(received, sent, celsius, channels):
    module = (received, sent, celsius, channels)
    assert from_memory(module_memory(*module)) == reading_of(parse_module(module_text(*module)))


@pytest.mark.parametrize(
    ("channels", "untouched"),
    [
        (8, [*((0, at) for at in (*range(8, 12), *range(166, 182))), *((0x11, at) for at in range(134, 154))]),
        (4, [(0, at) for at in (*range(3, 22), *range(196, 212))]),
    ],
)
def test_neither_the_serial_nor_a_latched_flag_is_read(channels, untouched):
    from_memory(module_memory(channels=channels), reads := set())
    assert reads and reads.isdisjoint(untouched)


@pytest.mark.parametrize(("channels", "flat"), [(8, 0x80), (4, 0x04)])
def test_copper_is_asked_for_no_page_that_it_lacks(channels, flat):
    page = module_memory(channels=channels)[0]
    page[2] = flat
    assert from_memory({0: page}) == LinkReading("EX-400G-DR4")


def test_alarm_limits_stand_in_for_warning_limits_that_are_not_set():
    pages = module_memory()
    pages[2][132:136] = bytes(4)
    pages[2][192:200] = b"\xff" * 8
    assert (from_memory(pages).temperature.limits, from_memory(pages).received.limits) == ((-10, 80), None)


@given(st.sampled_from([0x03, 0x11, 0x18, 0x1E]), st.binary(min_size=256, max_size=256))
def test_any_memory_gives_readings_that_a_snapshot_can_hold(identifier, page):
    try:
        reading = from_memory(dict.fromkeys((0, 2, 3, 0x11), bytes([identifier]) + page[1:]))
    except OSError:
        assert identifier == 0x03
        return
    assert json.dumps(reading, allow_nan=False) and (reading.part or "").isprintable()
    assert all(-40 <= level < 8.2 for level in (*reading.received.values, *reading.sent.values))


def test_an_sfps_one_channel():
    text = "Identifier : 0x03 (SFP)\nLaser output power : 0.5000 mW / -3.01 dBm\n"
    reading = reading_of(parse_module(f"{text}Receiver signal average optical power : 1.0000 mW / 0.00 dBm\n"))
    assert (reading.sent.values, reading.received.values) == ((-3.01,), (0,))


@pytest.mark.parametrize("form", [mlxlink_json, mlxlink_text])
def test_mlxlink(form):
    assert reading_of(parse_mlxlink(form(errors=[1, 2, 3, 4]))) == LinkReading(
        "EX-NDR-SR4",
        Gauge((61,), (-10, 80)),
        Gauge((3.1, 2.9, 3, 3), (-9.914, 6.999)),
        Gauge((2.193, 1.202, 1.708, 1.274), (-6.904, 6.999)),
        is_up=True,
        error_ratio=5e-10,
        lane_errors=(1, 2, 3, 4),
        counted_seconds=86400,
    )
    down = reading_of(parse_mlxlink(form(down="Cable is unplugged.")))
    assert (down.is_up, down.why_down, down.error_ratio) == (False, "Cable is unplugged", None)
    assert parse_mlxlink(form(ratio="15E-255"))["error_ratio"] == 0


def test_mlxlinks_lanes_may_be_a_bare_list():
    counters = {"Raw Physical Errors Per Lane": ["7", "0"], "Raw Physical BER": "2E-4"}
    reading = parse_mlxlink(json.dumps({"result": {"output": {"Physical Counters and BER Info": counters}}}))
    assert (reading["lane_errors"], reading["error_ratio"]) == ([7, 0], 2e-4)


def test_mlxlinks_own_failure_is_the_cause():
    with pytest.raises(ValueError, match="ICMD semaphore"):
        parse_mlxlink('{"status": {"code": 1, "message": "Failed to get ICMD semaphore"}}')


@pytest.mark.parametrize(
    ("parse", "text"),
    [(parse_module, module_text()), (parse_mlxlink, mlxlink_json()), (parse_mlxlink, mlxlink_text())],
    ids=["ethtool", "json", "text"],
)
@given(st.data())
def test_a_damaged_text_gives_finite_readings_or_a_value_error(parse, text, data):
    with contextlib.suppress(ValueError):
        reading = reading_of(parse(data.draw(damaged(text))))
        assert json.dumps(reading, allow_nan=False)
        assert all(gauge.limits[0] < gauge.limits[1] for gauge in reading[1:4] if gauge.limits)


@pytest.mark.parametrize(
    ("channels", "offset", "codes", "gbps"),
    [(8, 0x56, [0x4D, 0, 0, 0, 0x4F, 0, 0, 0, 0xFF, 0, 0, 0, 0x51], 400), (4, 0xC0, [0x0B], 100)],
)
def test_the_highest_rate_that_a_module_advertises(channels, offset, codes, gbps):
    pages = module_memory(channels=channels)
    pages[0][offset : offset + len(codes)] = codes
    assert from_memory(pages).cable_gbps == gbps


def test_the_rate_in_ethtools_text():
    text = module_text() + "\tTransceiver type : 100G Ethernet: 100G Base-CR4 or 25G Base-CR CA-L\n"
    assert parse_module(text)["cable_gbps"] == 100
