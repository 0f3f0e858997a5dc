"""The switch's side and the modules, in the commands' outputs."""

import json
import lzma

import pytest

from tests.builder import gpu_server
from tests.links import ROCE_ON_3, lldp_text, with_modules, with_switches


def test_qos_and_the_page_mark_the_switch_port_that_differs(hostcheck, tmp_path):
    server = gpu_server(2)
    server.nics[1].switch = "<b>leaf-1"
    folder = with_switches(server, odd={"pfc": (), "frame": 1518}, apps=ROCE_ON_3).write(tmp_path)
    rows = [line.split() for line in hostcheck("qos", "--from", folder).out.splitlines() if line.startswith("rail")]
    assert rows == [
        ["rail0", "leaf-0", "port", "swp1", "3", "3", "9216"],
        ["rail1", "<b>leaf-1", "port", "swp1", ">off<", "3", ">1518<"],
    ]
    switches = json.loads(hostcheck("qos", "--from", folder, "--format", "json").out)["switches"]
    assert [(each["pfc"], each["frame_bytes"]) for each in switches] == [([3], 9216), ([], 1518)]
    page = hostcheck("run", "--from", folder, "--format", "html").out.partition("Switch ports")[2]
    assert (page.count('"step broken"'), "&lt;b&gt;leaf-1" in page, "<b>leaf" in page) == (2, True, False)


def test_a_silent_switch_costs_qos_one_line(hostcheck, tmp_path):
    said = hostcheck("qos", "--from", gpu_server(2).write(tmp_path)).out
    assert len([line for line in said.splitlines() if "switch" in line]) == 1


def test_compare_finds_the_host_whose_switch_differs_in_what_matters_to_roce(hostcheck, tmp_path):
    told = [{}, {"pfc": (3, 4), "frame": 9214}, {}, {"pfc": None}, {"pfc": ()}]
    folders = [
        with_switches(gpu_server(1, f"gpu-{number}"), **each).write(tmp_path / str(number))
        for number, each in enumerate(told)
    ]
    findings = json.loads(hostcheck("compare", *folders, "--format", "json").out)["findings"]
    (drift,) = (each for each in findings if each["rule"] == "fleet-drift")
    assert (drift["subjects"], "switch" in drift["summary"]) == (["gpu-4"], True)


@pytest.mark.parametrize(
    ("layer", "kept"), [("Ethernet", ("pfc-switch-mismatch", "EX-400G-DR4")), ("InfiniBand", ("EX-NDR-SR4",))]
)
def test_a_masked_snapshot_has_no_modules_serial_and_no_switch_that_we_heard(hostcheck, tmp_path, layer, kept):
    server = gpu_server(1, switch=None, link_layer=layer)
    heard = lldp_text("rail0", "leaf7", pfc=()) + "lldp.rail0.port.descr=rack 12\n"
    server.files["/queries/lldp_rail0.json"] = json.dumps(heard)
    archive = tmp_path / "masked.tar.xz"
    ran = hostcheck("snapshot", archive, "--mask", "--from", with_modules(server, celsius=85).write(tmp_path / "host"))
    content = lzma.decompress(archive.read_bytes())
    assert [secret for secret in (b"2301X0042", b"leaf7", b"rack 12") if secret in content] == []
    assert "masking changed" not in ran.err
    said = hostcheck("run", "--from", archive).out
    assert [each for each in kept if each not in said] == []


def test_the_metrics_have_the_lanes_in_use_and_infinibands_counts(hostcheck, tmp_path):
    def values(layer):
        folder = with_modules(gpu_server(1, link_layer=layer)).write(tmp_path / layer)
        lines = hostcheck("run", "--from", folder, "--format", "prometheus").out.splitlines()
        return dict(line.removeprefix("hostcheck_").rsplit(" ", 1) for line in lines if not line.startswith("#"))

    ethernet, infiniband, port = values("Ethernet"), values("InfiniBand"), 'nic="mlx5_0",port="1"'
    assert sum(name.startswith("module_light_dbm") for name in ethernet) == 8
    assert ethernet[f'module_light_dbm{{direction="rx",lane="2",netdev="rail0",{port}}}'] == "2.55"
    assert infiniband[f"module_temperature_celsius{{{port}}}"] == "61.0"
    errors, size = (
        float(infiniband[f"port_{name}_total{{{port}}}"]) for name in ("fec_corrected_errors", "wire_bytes")
    )
    assert errors / (8 * size) == pytest.approx(5e-10)


@pytest.mark.parametrize(
    "arguments",
    [
        ("run", "--lldp", "0"),
        ("qos", "--lldp", "nan"),
        ("run", "--lldp", "181"),
        ("qos", "--lldp", "5", "--from", "x"),
        ("systemd", "install", "--lldp", "5", "--no-timer", "--serve"),
    ],
)
def test_a_bad_lldp_option_is_refused(hostcheck, arguments):
    ran = hostcheck(*arguments)
    assert (ran.status, "--lldp" in ran.err) == (3, True)
