import pytest

from hostcheck.rules.views.fabric.lossless import RocePorts
from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.links import ROCE_ON_3, with_switches
from tests.rules.results import only_finding, severity
from tests.rules.servers import changed, odd_rail, with_answer, with_job

RULE = "pfc-switch-mismatch"
LOSSY = '[roce]\nmode = "lossy"'


def classless(server):
    return changed(server, nccl_conf={})


def hosts(**nic):
    return gpu_server(3, **nic)


@pytest.mark.parametrize(
    "server",
    [
        with_switches(hosts()),
        with_switches(hosts(), pfc=(3, 4), apps=ROCE_ON_3),
        with_switches(hosts(pfc=(3, 4))),
        with_switches(hosts(), apps=[(5, 3, 26), (5, 6, 48)]),
        with_switches(hosts(pfc=(3, 4)), pfc=(3, 4), apps=[(5, 4, 26)]),
        with_switches(hosts(pfc=()), pfc=()),
        with_switches(hosts(pfc=()), pfc=(4,)),
        with_switches(hosts(pfc=(), pause=True), pfc=()),
        with_switches(classless(hosts(pfc=())), pfc=(4,), apps=ROCE_ON_3),
        with_switches(classless(hosts(pfc=(4,))), pfc=(3, 4)),
        with_switches(classless(hosts(pfc=(3, 4))), apps=ROCE_ON_3),
        with_switches(hosts(), willing=True),
    ],
)
def test_ends_that_agree_on_roces_priority_pass(server):
    result = check(server)
    assert (result.alarms, result.results[RULE]) == (set(), "pass")


@pytest.mark.parametrize(
    ("server", "why"),
    [
        (hosts(switch=None), "no LLDP frame came"),
        (hosts(), "does not advertise its PFC"),
        (with_switches(hosts(), pfc=(), willing=True), "willing to follow"),
        (with_switches(classless(hosts(pfc=(3, 4))), pfc=(4,)), "no traffic class"),
        (with_switches(classless(hosts(pfc=())), pfc=(4,)), "no traffic class"),
    ],
)
def test_what_cannot_be_told_is_unchecked_for_one_reason(server, why):
    result = check(server)
    (reason,) = result.why_unchecked(RULE)
    assert (why in reason, result.alarms, result.report.outcome.coverage) == (True, set(), "full")


@pytest.mark.parametrize(("pfc", "priority"), [((3,), 0), ((3, 4), 4)])
def test_a_switch_that_sorts_roces_dscp_off_the_protected_priority(pfc, priority):
    finding = only_finding(check(with_switches(hosts(), odd={"pfc": pfc, "apps": [(5, priority, 26), (5, 3, 24)]})))
    assert (finding.rule, finding.label, finding.severity) == (RULE, "mlx5_1", "warning")
    assert finding.advice == (
        "Change the switch. On leaf-1 port swp1, put DSCP 26 on priority 3. "
        "Or, if the switch is right, give RoCE a DSCP that the switch maps to that priority: 24."
    )


@pytest.mark.parametrize("pfc", [(), (4,)])
@pytest.mark.parametrize("prepare", [classless, lambda server: server])
def test_the_one_switch_port_that_differs_is_to_change(pfc, prepare):
    finding = only_finding(check(with_switches(prepare(hosts()), odd={"pfc": pfc})))
    assert (finding.rule, finding.label, finding.scope, finding.commands) == (RULE, "mlx5_1", "network", ())
    assert "On leaf-1 port swp1, turn PFC on for priority 3" in finding.advice


@pytest.mark.parametrize(
    "server",
    [
        with_switches(hosts(pfc=())),
        with_switches(classless(hosts(pfc=()))),
        with_switches(hosts(pfc=(), trust="pcp")),
        with_switches(classless(hosts(pfc=(), trust="pcp")), apps=ROCE_ON_3),
    ],
)
def test_a_lossy_host_on_lossless_switches_is_to_change(server):
    finding = check(server).finding(RULE)
    assert (finding.severity, finding.scope) == ("warning", "config")
    assert finding.commands[-1] == "mlnx_qos -i rail0 --pfc 0,0,0,1,0,0,0,0"


def test_following_the_switch_as_the_fix_says_ends_the_finding():
    server = with_switches(hosts(), pfc=(4,))
    finding = check(server).finding(RULE)
    assert "Set NCCL_IB_TC=138 in /etc/nccl.conf" in finding.advice
    assert finding.commands == ("mlnx_qos -i rail0 --pfc 0,0,0,0,1,0,0,0",)
    mended = changed(with_switches(hosts(pfc=(4,)), pfc=(4,)), nccl_conf={"NCCL_IB_TC": 138})
    assert check(mended).alarms == set()


def test_the_dscp_that_the_switch_names_is_the_one_to_use():
    finding = check(with_switches(hosts(), pfc=(5,), apps=[(5, 5, 26)])).finding(RULE)
    assert "NCCL_IB_TC" not in finding.advice
    assert finding.commands[0] == "mlnx_qos -i rail0 --dscp2prio set,26,5"
    assert "NCCL_IB_TC=186" in check(with_switches(hosts(), pfc=(5,), apps=[(5, 5, 46)])).finding(RULE).advice


def test_the_one_rail_with_pfc_in_a_lossy_fabric_is_to_change():
    finding = only_finding(check(with_switches(odd_rail({"pfc": ()}, pfc=(3,)), pfc=())))
    assert (finding.rule, finding.commands) == (RULE, ("mlnx_qos -i rail1 --pfc 0,0,0,0,0,0,0,0",))


def test_the_one_switch_port_with_pfc_in_a_lossy_fabric_is_to_change():
    finding = only_finding(check(with_switches(hosts(pfc=()), odd={"pfc": (3,)}, pfc=())))
    assert "On leaf-1 port swp1, turn PFC off" in finding.advice


def test_a_job_on_a_priority_that_only_the_host_protects_is_told_the_switchs():
    server = with_job(with_switches(hosts(pfc=(3, 4))), env={"NCCL_IB_TC": 138})
    finding = check(server).finding(RULE)
    assert "NCCL_IB_TC=106" in finding.advice
    assert not finding.commands


def test_a_fabric_that_is_declared_lossy_makes_the_switchs_pfc_a_note():
    assert severity(check(with_switches(hosts(pfc=())), config=LOSSY), RULE) == "info"


def test_the_nics_own_dcbx_stands_in_for_lldp():
    server = with_answer(hosts(switch=None), "dcb_rail1", peer_pfc=[4], peer_apps=[[3, 4, 4791]])
    finding = only_finding(check(server))
    assert finding.evidence[0] == "DCBX from the switch port of rail1: PFC on priority 4, RoCE on priority 4"


@pytest.mark.parametrize(
    ("server", "rule", "command"),
    [
        (classless(hosts(pfc=(), trust="pcp", pause=True)), "pfc-disabled", "--pfc 0,0,0,0,1,0,0,0"),
        (odd_rail(pfc=()), "pfc-disabled", "--pfc 0,0,0,0,1,0,0,0"),
        (odd_rail(pfc=(), pause=True), "pfc-global-pause", "--pfc 0,0,0,0,1,0,0,0"),
        (changed(hosts(), nccl_conf={"NCCL_IB_TC": 138}), "pfc-priority-mismatch", "--pfc 0,0,0,0,1,0,0,0"),
    ],
)
def test_other_fixes_take_the_switchs_priority(server, rule, command):
    finding = check(with_switches(server, pfc=(4,))).finding(rule)
    assert any(each.endswith(command) for each in finding.commands)
    assert any(line.endswith("swp1: PFC on priority 4") for line in finding.evidence)


def test_a_wrong_class_is_not_mended_by_moving_pfc_away_from_the_switchs():
    result = check(with_switches(changed(hosts(), nccl_conf={"NCCL_IB_TC": 138})))
    finding = result.finding("pfc-priority-mismatch")
    assert (result.alarms, finding.commands) == ({"pfc-priority-mismatch"}, ())
    assert "Set NCCL_IB_TC=106" in finding.advice


def test_a_rail_without_pfc_is_one_finding_which_also_names_a_switch_port_without_it():
    assert check(with_switches(odd_rail(pfc=()))).alarms == {"pfc-disabled"}
    finding = only_finding(check(with_switches(odd_rail(pfc=()), odd={"pfc": ()})))
    assert "On leaf-1 port swp1, turn PFC on for priority 3." in finding.advice


def test_the_messages():
    assert_messages(
        RULE,
        one_switch_port=check(with_switches(hosts(), odd={"pfc": ()})),
        every_switch_port=check(with_switches(gpu_server(2), pfc=())),
        lossy_host=check(with_switches(gpu_server(1, pfc=()), apps=ROCE_ON_3)),
        other_priority=check(with_switches(gpu_server(1), pfc=(4,))),
        dscp_elsewhere=check(with_switches(gpu_server(1), apps=[(5, 0, 26)])),
        declared_lossy=check(with_switches(gpu_server(1, pfc=())), config=LOSSY),
        silent=check(gpu_server(1)),
    )


def test_of_two_protected_priorities_the_switchs_is_advised():
    server = with_switches(hosts(pfc=(3, 4)), pfc=(4,))
    server.nccl_conf["NCCL_IB_TC"] = 162
    assert check(server).report.views[RocePorts].all[0].protecting_setting().value == ("NCCL_IB_TC", 138)


def test_of_the_dscps_that_the_switch_names_the_usual_one_is_advised():
    server = with_switches(hosts(), apps=[(5, 3, 24), (5, 3, 26)])
    server.nccl_conf["NCCL_IB_TC"] = 162
    assert "NCCL_IB_TC=106" in check(server).finding("pfc-priority-mismatch").advice
