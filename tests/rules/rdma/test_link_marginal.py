import json

import pytest

from tests.builder import gpu_server
from tests.checking import check, later
from tests.golden import assert_messages
from tests.links import mlxlink_json, mlxlink_text, module_text, with_modules
from tests.rules.results import only_finding
from tests.rules.servers import bonded_server, changed, with_answer, with_files

RULE = "rdma-link-marginal"
BITS = 24 * 10**12  # in a minute at 400 Gb/s
COPPER = "\tIdentifier : 0x11 (QSFP28)\n\tVendor PN : EX-DAC\n\tModule temperature : 0.00 degrees C / 32.00 degrees F\n"


def infiniband(odd=None, **every):
    return with_modules(gpu_server(2, link_layer="InfiniBand"), odd, **every)


def corrected(before, config="", start=0, **counters):
    after = with_answer(later(before), "ethtool_statistics_rail1", **{x: start + n for x, n in counters.items()})
    with_answer(before, "ethtool_statistics_rail1", **dict.fromkeys(counters, start))
    return check(after, since=before, config=config)


def optics(odd=None, **every):
    return check(with_modules(gpu_server(2), odd, **every))


@pytest.mark.parametrize(
    ("counters", "is_marginal"),
    [
        ({"rx_corrected_bits_phy": BITS // 10**5, "rx_bits_phy": BITS}, True),
        ({"rx_corrected_bits_phy": BITS // 10**5 - 1, "rx_bits_phy": BITS}, False),
        ({"rx_corrected_bits_phy": BITS // 10**5, "rx_bits_phy": 2 * BITS}, False),
        ({"rx_corrected_bits_phy": BITS // 10**5}, True),
        ({"rx_corrected_bits_phy": BITS // 10**6, "rx_bits_phy": 0}, False),
        ({"rx_corrected_bits": BITS // 10**4}, True),
    ],
)
def test_the_ratio_is_taken_against_the_bits_counted_or_else_the_line_rate(counters, is_marginal):
    assert corrected(gpu_server(2), **counters).alarms == ({RULE} if is_marginal else set())


def test_a_large_total_that_does_not_grow_passes_and_the_limit_can_be_set():
    quiet = corrected(with_modules(gpu_server(2)), start=10**15, rx_corrected_bits_phy=12_000)
    assert quiet.results[RULE] == "pass"
    strict = corrected(gpu_server(2), "[thresholds]\nfec_error_ratio = 1e-10", rx_corrected_bits_phy=12_000)
    assert strict.alarms == {RULE}


def test_cleared_fec_counters_do_not_hide_the_flap_that_cleared_them():
    before = with_answer(gpu_server(2), "ethtool_statistics_rail1", rx_corrected_bits_phy=9, rx_bits_phy=BITS)
    after = with_answer(later(before), "ethtool_statistics_rail1", rx_corrected_bits_phy=0, rx_bits_phy=9)
    result = check(with_answer(after, "ethtool_statistics_rail1", link_down_events_phy=1), since=before)
    assert result.alarms == {"rdma-link-flapping"}
    assert "the counter has restarted" in result.why_unchecked(RULE)


@pytest.mark.parametrize("channels", [4, 8])
@pytest.mark.parametrize(
    ("module", "what"),
    [
        ({"received": (1.9, 0.24, 2, 1.7)}, "lane 2 receives too little light"),
        ({"received": (0.002, 1.8, 2, 0.05)}, "lanes 1, 4 receive too little light"),
        ({"received": (3.3, 1.8, 2, 1.7)}, "lane 1 receives too much light"),
        ({"sent": (1.5, 1.5, 0.3, 1.5)}, "lane 3 sends too little light"),
        ({"sent": (0,) * 4, "received": (0.2, 1, 1, 1)}, "lane 1 receives too little light"),
        ({"celsius": 70.5}, "the module is too hot"),
        ({"celsius": -3}, "the module is too cold"),
    ],
)
def test_a_reading_outside_the_modules_own_limits(module, what, channels):
    finding = only_finding(optics(module, channels=channels))
    assert (finding.label, finding.what) == ("mlx5_1", f"the link is close to failing: {what}")
    assert "(EX-400G-DR4) to leaf-1 port swp1" in finding.advice


@pytest.mark.parametrize(
    "module",
    [
        {"celsius": 70, "received": (0.25, 3.2, 1, 1)},
        {"received": (1.9, 1.8, 0.0001, 0), "sent": (1.5,) * 4},
        {"received": (1.9, 1.8, 0.004, 0.003), "sent": (1.5, 1.5, 0, 0)},
        {"sent": (0,) * 4},
        {"sent": (6.5535,) * 4},
    ],
)
def test_limits_unused_channels_and_missing_sensors_pass(module):
    assert optics(module).results[RULE] == "pass"


def test_copper_and_a_module_without_limits_are_quiet():
    no_limits = "".join(x for x in module_text(celsius=99).splitlines(True) if "threshold" not in x)
    server = with_files(gpu_server(2), {"/commands/ethtool_-m_rail0": COPPER, "/commands/ethtool_-m_rail1": no_limits})
    assert check(server).results[RULE] == "not-applicable"


def test_a_dark_lane_counts_on_a_link_below_its_siblings_rate():
    server = with_modules(gpu_server(2), {"received": (1.9, 1.8, 0, 1.7)})
    changed(server.nics[1], gbps=200)
    assert check(server).finding(RULE).what.endswith("lane 3 receives no light")


def test_a_port_that_is_down_is_not_marginal_and_a_plain_nics_module_is_not_judged():
    server = with_modules(gpu_server(3), {"received": (0.01,) * 4})
    changed(server.nics[1], state="DOWN")
    assert check(with_files(server, {"/commands/ethtool_-m_eno1": module_text(celsius=90)})).alarms == {
        "rdma-port-down"
    }


def test_a_bonds_members_are_judged_one_by_one():
    assert only_finding(check(with_modules(bonded_server(), {"celsius": 75}))).label == "mlx5_0 (rail1)"


@pytest.mark.parametrize(
    ("link", "what"),
    [
        ({"ratio": "2E-5"}, "FEC has to correct too many bits"),
        ({"ratio": "2E-5", "errors": [9, 9, 9, 9000]}, "FEC has to correct too many bits, most on lane 4"),
        ({"received": "3.1,2.9,-11.2,3"}, "lane 3 receives too little light"),
        ({"celsius": 81}, "the module is too hot"),
    ],
)
def test_infiniband_through_mlxlink(link, what):
    finding = only_finding(check(infiniband(link)))
    assert (finding.label, finding.what) == ("mlx5_1", f"the link is close to failing: {what}")


@pytest.mark.parametrize("link", [{}, {"ratio": "15E-255"}, {"ratio": "9E-6"}, {"received": "3,3,-40,-40"}])
def test_healthy_infiniband_passes(link):
    assert check(infiniband(link)).results[RULE] == "pass"


def test_errors_from_a_links_training_are_not_yet_a_ratio():
    result = check(infiniband({"ratio": "1E-3", "minutes": 0.2}))
    assert (result.alarms, result.results[RULE]) == (set(), "skipped")


def test_mlxlinks_growth_beats_its_ratio_since_the_last_clearing():
    def half_an_hour_later(ratio, errors):
        after = with_modules(later(infiniband(), 1800), {"ratio": ratio, "minutes": 1470.0, "errors": errors})
        return check(after, since=infiniband())

    assert "1.0e-04" in only_finding(half_an_hour_later("2E-6", [4_320_000] * 3 + [72 * 10**9])).evidence[0]
    assert half_an_hour_later("2E-5", [4_400_000] * 4).alarms == set()


def test_what_is_missing_says_how_to_get_it():
    server = gpu_server(1, link_layer="InfiniBand")
    manifest = {"format": 1, "complete": True, "misses": {"ask /queries/mlxlink_mlx5_0.json": None}}
    result = check(with_files(server, {"/capture.json": json.dumps(manifest)}))
    assert (result.why_unchecked(RULE), result.report.outcome.coverage) == ({"needs mlxlink or mstlink"}, "full")


def pasted(hostcheck, tmp_path, text):
    (tmp_path / "paste").write_text(text)
    ran = hostcheck("run", "--from", tmp_path / "paste", "--format", "json")
    assert "not understood" not in ran.out + ran.err
    return {(each["rule"], *each["subjects"]) for each in json.loads(ran.out)["findings"] if each["severity"] != "info"}


@pytest.mark.parametrize("form", [mlxlink_json, mlxlink_text])
@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("mlxlink -d {} -m -c", "mlx5_{}"),
        ("sudo mstlink -m -c --device={}", "0000:1{}:00.0"),
        ("mlxlink -d /dev/mst/{} -m -c", "mt4129_pciconf{}"),
    ],
)
def test_pasted_mlxlink_names_the_device_of_its_command_line(hostcheck, tmp_path, form, command, name):
    runs = [(name.format(2), form()), (name.format(3), form(ratio="1E-4"))]
    text = "".join(f"root@gpu-01:~# {command.format(device)}\n{output}" for device, output in runs)
    assert pasted(hostcheck, tmp_path, text) == {(RULE, name.format(3))}


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (f"$ ethtool -m rail4\n{module_text()}$ ethtool -m rail5\n{module_text(celsius=77)}", {(RULE, "rail5")}),
        (module_text(received=(0.1, 1, 1, 1)).replace("\n", "\r\n"), {(RULE, "nic")}),
        (module_text(received=(0,) * 4), {(RULE, "nic")}),
        (module_text(), set()),
        (COPPER, set()),
        (mlxlink_text(down="Cable is unplugged."), {("rdma-port-down", "hca")}),
        (mlxlink_text(), set()),
    ],
)
def test_a_text_alone_is_judged(hostcheck, tmp_path, text, found):
    assert pasted(hostcheck, tmp_path, text) == found


def test_the_messages():
    lanes = {f"rx_err_lane_{lane}_phy": 2 * 10**9 if lane == 2 else 10**5 for lane in range(4)}
    dim = with_modules(gpu_server(2), {"received": (1.9, 1.8, 0.08, 1.7)})
    assert_messages(
        RULE,
        dim_lane_with_errors=corrected(dim, rx_corrected_bits_phy=2 * 10**9, rx_bits_phy=BITS, **lanes),
        hot=optics({"celsius": 78}),
        infiniband=check(infiniband({"ratio": "3E-5"})),
        nothing_shown=check(gpu_server(1, link_layer="InfiniBand")),
    )
