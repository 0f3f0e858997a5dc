import pytest

from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.links import lldp_text
from tests.rules.results import only_finding, severity
from tests.rules.servers import changed, desk_machine, odd_rail, with_answer, with_files

RULE = "pfc-disabled"


def test_a_lossless_priority_needs_a_buffer(server):
    path = "/queries/dcb_rail0.json"
    server.files[path] = server.tree().files[path].replace(b"156096", b"0")
    assert "buffer of size 0" in only_finding(check(server)).what


def test_a_virtual_function_with_no_dcb_is_unchecked():
    server = gpu_server(1, name="rocep1s0f0v1")
    server.files["/queries/dcb_rail0.json"] = None
    result = check(server)
    assert (result.alarms, result.results["pfc-disabled"]) == (set(), "skipped")


LOSSLESS, LOSSY = '[roce]\nmode = "lossless"', '[roce]\nmode = "lossy"'


def starved(priority):
    return with_answer(
        gpu_server(1, pfc=(3, 4)), "dcb_rail0", buffers=[20016 * (each != priority) for each in range(8)]
    )


def test_a_fabric_that_is_declared_lossy_is_not_judged():
    assert {check(server, config=LOSSY).results[RULE] for server in (odd_rail(pfc=()), starved(3))} == {
        "not-applicable"
    }


def test_only_the_buffer_of_roces_priority_counts_and_only_where_some_are_shown():
    assert check(starved(4)).results[RULE] == "pass"
    assert check(with_answer(gpu_server(1), "dcb_rail0", buffers=[0] * 8)).results[RULE] == "pass"


@pytest.mark.parametrize("trust", ["dscp", "pcp"])
@pytest.mark.parametrize(("settings", "flags"), [({"NCCL_IB_TC": 160}, "0,0,0,0,0,1,0,0"), ({}, "0,0,0,1,0,0,0,0")])
def test_the_fix_protects_the_priority_of_the_hosts_class_or_else_the_usual_one(trust, settings, flags):
    server = changed(gpu_server(1, pfc=(), trust=trust), nccl_conf=settings)
    assert check(server, config=LOSSLESS).finding(RULE).commands[-1].endswith(flags)


def test_the_messages():
    factory = gpu_server(1, trust="pcp", pfc=(), pause=True)
    assert_messages(
        RULE,
        one_rail=check(with_answer(odd_rail(pfc=()), "dcb_rail1", firmware_managed=True)),
        declared_lossless=check(gpu_server(1, pfc=()), config=LOSSLESS),
        from_the_factory=check(factory),
        from_the_factory_without_mlnx_qos=check(with_files(factory, {"/usr/bin/mlnx_qos": None})),
        perhaps_lossy=check(gpu_server(1, trust="pcp", pfc=())),
        no_buffer=check(starved(3)),
    )


def test_a_rail_that_may_have_its_factory_settings_is_unchecked():
    server = with_files(gpu_server(1, trust="pcp", pfc=()), {"/queries/ethtool_pause_rail0.json": None})
    assert check(server).results[RULE] == "skipped"


def test_a_priority_without_pfc_needs_no_buffer():
    assert check(starved(5), env={"NCCL_IB_TC": "160"}).alarms == {"pfc-priority-mismatch"}


def test_desk_machines_need_pfc_only_if_there_is_a_switch():
    server = desk_machine()
    assert (severity(check(server), RULE), check(server).finding(RULE).commands) == ("info", ())
    assert severity(check(server, config='[roce]\nmode = "lossless"'), RULE) == "warning"
    server.nics[0].switch = "leaf-0"
    assert severity(check(server), RULE) == "warning"


@pytest.mark.parametrize(("address", "expected"), [("169.254.3.1/16", "info"), ("198.18.0.1/24", "warning")])
def test_a_self_assigned_address_suggests_a_direct_cable(address, expected):
    server = gpu_server(1, pfc=(), trust="pcp", pause=True, switch=None, address=address)
    assert severity(check(server), RULE) == expected


@pytest.mark.parametrize(("is_switch", "expected"), [(False, None), (True, "warning")])
def test_a_neighbour_that_says_it_is_no_switch_needs_no_pfc(is_switch, expected):
    heard = lldp_text("rail0", "gpu-02", pfc=None, bridge=is_switch)
    server = with_files(gpu_server(1, pfc=(), trust="pcp", pause=True), {"/commands/lldpctl_-f_keyvalue": heard})
    result = check(server)
    assert (severity(result, RULE), bool(result.why_unchecked("pfc-switch-mismatch"))) == (expected, is_switch)
