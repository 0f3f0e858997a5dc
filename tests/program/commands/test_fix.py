"""Closes the loop: a fault, its printed plan run by a real shell, and then a clean run."""

import json
import shutil
import subprocess

import pytest

from hostcheck.fixing import printed
from hostcheck.fixing.allowed_steps import is_allowed
from hostcheck.fixing.plan import plan_for
from hostcheck.fixing.planned_host import planned_host
from hostcheck.outputs.fix import persistence, script
from hostcheck.outputs.report.text import overview
from hostcheck.rules.catalogue import all_rules
from hostcheck.rules.finding import HOST, warning
from hostcheck.rules.steps import REBOOT
from tests.builder import Server, gpu_server
from tests.checking import check
from tests.golden import assert_golden
from tests.links import with_switches
from tests.platforms import broadcom_server, pollara_server, with_virtual_functions
from tests.pod_hosts import add_pod
from tests.rules.gpu.test_throttled import server as power_limited
from tests.rules.servers import amd_server, changed, odd_rail, stack, with_answer, with_files, with_job
from tests.sick_hosts import FAULTS
from tests.stand_ins import Machine

FACTORY = {"trust": "pcp", "pfc": (), "pause": True, "mtu": 1500, "forced_class": None}


def sick(*rules, server=None):
    server = server or gpu_server(3)
    for rule in rules:
        FAULTS[rule](server)
    return server


def with_conf(server, **settings):
    return changed(server, nccl_conf=settings)


def replaced_nic():
    """Its siblings force a class, which a table of the site's own puts on priority 4, and mark CNPs otherwise."""
    server = with_conf(odd_rail({"forced_class": 106, "pfc": (4,)}, ecn=(0,), **FACTORY))
    table = [[5, {26: 4, 46: 6}.get(dscp, dscp >> 3), dscp] for dscp in range(64)]
    for nic in server.nics[::2]:
        with_answer(server, f"dcb_{nic.netdev}", apps=table)
        server.files[f"{nic.pci.folder}/net/{nic.netdev}/ecn/roce_np/cnp_dscp"] = "46\n"
    return server


def small_bond():
    server = odd_rail(mtu=1500)
    server.add_nic(server.devices[server.devices.index(server.nics[1].port) - 3], mtu=1500)
    server.files["/sys/class/infiniband/mlx5_3"] = None
    stack(server, server.nics[1], "bond0", "bond", ["rail1", "rail3"], range(4))
    return with_files(server, {"/sys/class/net/bond0/mtu": "1500"})


def small_function():
    server = with_virtual_functions(gpu_server(2))
    server.nics[1].mtu = server.nics[3].mtu = 1500
    return server


def stopped_fabric_manager():
    server = gpu_server(8)
    server._plug(server.root_port(), 0x0680, 0x10DE, 0x22A3, "nvidia-nvswitch")
    return server


def numa_balancing():
    server = with_files(amd_server(), {"/proc/sys/kernel/numa_balancing": "1\n"})
    server.remove(server.nics[0])
    return server


CURED = {
    "a replaced NIC": replaced_nic,
    "a replaced NIC on the inbox driver": lambda: with_files(
        odd_rail({"ecn": None}, **FACTORY), {"/usr/bin/mlnx_qos": None}
    ),
    "a replaced Broadcom": lambda: broadcom_server(pause=True, pfc=[], apps=[]),
    "a replaced Pollara": lambda: pollara_server(pfc=0, dscp=0, kind="PCP"),
    "every rail as from the factory": lambda: with_conf(gpu_server(2, ecn=(), **FACTORY)),
    "the same, below a switch with PFC on 5": lambda: with_switches(with_conf(gpu_server(2, **FACTORY)), pfc=(5,)),
    "PFC where the switch has none": lambda: with_switches(odd_rail({"pfc": ()}, pfc=(3,)), pfc=()),
    "global pause beside PFC": lambda: odd_rail(pause=True),
    "no global pause where the others have it": lambda: odd_rail({"pfc": (), "pause": True}, pause=False),
    "trust alone": lambda: odd_rail(trust="pcp"),
    "a forced class that is wrong": lambda: odd_rail(forced_class=160),
    "a forced class on one rail": lambda: odd_rail(forced_class=104),
    "a class without PFC": lambda: with_conf(gpu_server(2), NCCL_IB_TC=160),
    "a small bond": small_bond,
    "a small virtual function": small_function,
    "both switches for RDMA": lambda: with_conf(gpu_server(2), NCCL_NET="Socket", NCCL_IB_DISABLE=1, NCCL_IB_TC=106),
    "interfaces in NCCL_IB_HCA": lambda: with_conf(gpu_server(2), NCCL_IB_HCA="rail0,rail1", NCCL_IB_TC=106),
    "GPUDirect switched off": lambda: with_conf(gpu_server(2), NCCL_NET_GDR_LEVEL="LOC", NCCL_IB_TC=106),
    "NVLink switched off": lambda: with_conf(gpu_server(2), NCCL_P2P_DISABLE=1, NCCL_IB_TC=106),
    "a GID of RoCE v1": lambda: with_conf(gpu_server(2), NCCL_IB_GID_INDEX=2, NCCL_IB_TC=106),
    "no verbs nodes": lambda: with_files(gpu_server(2), {"/dev/infiniband": None}),
    "a power limit": lambda: power_limited(limits=(500, 700, 700)),
    "Fabric Manager": stopped_fabric_manager,
    "NUMA balancing": numa_balancing,
    **{
        rule: lambda rule=rule: sick(rule)
        for rule in (
            *("pcie-acs-redirect", "gpudirect-unavailable", "nccl-tcp-fallback", "nccl-socket-interface"),
            *("nccl-hca-selection", "rdma-port-down", "rdma-memlock-low", "pfc-disabled", "pfc-priority-mismatch"),
            *("ecn-disabled", "roce-mtu", "roce-arp-flux"),
        )
    },
}


def many_faults():
    server = sick(
        "gpudirect-unavailable", "rdma-memlock-low", "nccl-socket-interface", "roce-arp-flux", server=gpu_server(4)
    )
    for nic in server.nics[2:]:
        changed(nic, ecn=(), **FACTORY).port.acs = 0x1D
    return server


def plan_of(server):
    host = planned_host(check(server).report)
    return host, plan_for(host.outcome.findings)


def script_for(server):
    return script.render(*plan_of(server))


def lasting_script_for(server):
    report, plan = plan_of(server)
    return persistence.render(report, persistence.lasting_plan(report, plan))


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    """Keeps every script that a test ran, for shellcheck."""
    return tmp_path_factory.mktemp("scripts")


@pytest.fixture
def apply(tmp_path, scripts):
    machines = {}

    def run(server, text, *arguments, **options):
        (scripts / f"{len(list(scripts.iterdir()))}.sh").write_text(text)
        if id(server) not in machines:
            machines[id(server)] = Machine(server, tmp_path / str(len(machines)), **options)
        return machines[id(server)].run(text, *arguments)

    run.machines = machines
    return run


@pytest.mark.parametrize("fault", CURED)
def test_the_plan_ends_the_fault_and_may_be_run_twice(fault, apply):
    server = CURED[fault]()
    report, plan = plan_of(server)
    assert report.outcome.status
    assert all(is_allowed(planned.step) for planned in plan if planned.is_applied)
    text = script.render(report, plan)
    ran = apply(server, text)
    assert ran.status == 0, ran.output
    assert ran.changes == [" ".join(each.step.argv) for each in plan if each.step.argv]
    once = dict(server.files)
    assert apply(server, text).status == 0
    assert {path: server.files[path] for path in once} == once
    after = check(server)
    assert after.alarms == set(), text
    assert "pfc-priority-mismatch" not in after.notes, text


def test_a_replaced_nic_gets_all_that_its_siblings_have(apply):
    apply(server := replaced_nic(), script_for(server))
    host = check(server).report.host

    def settings(number):
        qos, congestion = host.qos[f"rail{number}"], host.congestion[f"mlx5_{number}", f"rail{number}"]
        facts = (*qos[:4], qos.pause, congestion.forced_class, congestion.cnp_dscp, congestion.reacts[4])
        return [fact.value for fact in (*facts, host.netdevs[f"rail{number}"].mtu)]

    assert settings(1) == settings(0)


def test_the_stand_ins_refuse_what_the_real_tools_refuse(apply):
    assert apply(broadcom_server(), "dcb pfc set dev rail0 prio-pfc all:off 3:on").status == 1
    apply(server := gpu_server(2), "mlnx_qos -i rail0 --pfc 0,0,0,1,0,0,0,0; ethtool -A rail0 rx off tx off")
    assert check(server).alarms == {"pfc-disabled"}


def test_golden(hostcheck, tmp_path):
    server = sick("rdma-rate-degraded", "iommu-translation", server=many_faults())
    server.files["/sys/bus/pci/slots/4/address"] = server.nics[1].pci.bdf[:-2]
    server.files[f"{server.nics[1].pci.folder}/vpd"] = b"\x90\x0b\x00SN\x08MT2309X0\x78"
    capture = server.write(tmp_path)
    for name, options in (("plan.sh", []), ("persist.sh", ["--persist"])):
        ran = hostcheck("fix", "--from", capture, *options)
        assert (ran.status, ran.err) == (2, "")
        assert_golden(f"fix/{name}", ran.out)
    steps = json.loads(hostcheck("fix", "--from", capture, "--format=json").out)["steps"]
    assert [each["kind"] for each in steps[-2:]] == ["hands", "reboot"]
    assert any("slot 4, serial MT2309X0, cabled to leaf-1 port swp1" in each["text"] for each in steps)
    for step in steps:
        assert step["rule"] in all_rules() and step["text"] and isinstance(step["subjects"], list)
        assert ("argv" in step, "path" in step) == (step["kind"] == "change", step["kind"] == "edit")
    only = json.loads(hostcheck("fix", "--from", capture, "--format=json", "--only=roce-mtu").out)
    assert [" ".join(each["argv"]) for each in only["steps"]] == [f"ip link set rail{n} mtu 9000" for n in (2, 3)]


def test_it_lasts_across_a_boot(apply, tmp_path, scripts):
    server = many_faults()
    ran = apply(server, lasting_script_for(server))
    installed = apply.machines[id(server)]
    assert (ran.status, installed.enabled) == (0, {persistence.UNIT})
    assert {change.split()[0] for change in ran.changes} == {"systemctl"}
    files = installed.files_of_etc()
    Machine(booted := many_faults(), tmp_path / "booted").boot(files)
    assert check(booted).alarms == set()
    (scripts / "boot.sh").write_text(next(text for path, text in files.items() if "boot.d" in path))


def test_at_boot_a_nic_that_stays_away_costs_only_its_own_steps(apply):
    apply(server := many_faults(), lasting_script_for(server))
    (text,) = (text for path, text in server.files.items() if "boot.d" in path)
    server.remove(server.nics[2])
    ran = apply(server, text.replace("WAIT_SECONDS=120", "WAIT_SECONDS=2"))
    assert (ran.status, server.nics[2].mtu) == (1, 9000)
    assert "rail2 has not appeared" in ran.output


def test_a_later_plan_adds_to_what_lasts(apply):
    server = sick("roce-mtu", "roce-arp-flux")
    apply(server, lasting_script_for(server))
    apply(server, script_for(server))
    server.nics[2].address, server.nics[2].pfc = "198.18.0.12/24", ()
    apply(server, lasting_script_for(server))
    assert sum("boot.d" in path for path in server.files) == 2
    assert server.files["/etc/sysctl.d/99-zz-hostcheck.conf"].count("arp_ignore=1") == 3


def test_what_was_applied_in_this_boot_can_still_be_made_to_last(apply, tmp_path):
    server = sick("roce-mtu", "pfc-disabled")
    printed.remember(tmp_path, "boot-1", plan_of(server)[1])
    server.nics[1].mtu = 9000
    outcome = check(server).report.outcome
    assert [each.step.command for each in printed.seen_to_work(printed.recall(tmp_path, "boot-1"), outcome)] == [
        "ip link set rail1 mtu 9000"
    ]
    assert printed.recall(tmp_path, "boot-2") == []


def test_the_first_half_of_a_plan_that_stopped_is_made_to_last_too(apply, tmp_path):
    server = odd_rail(trust="pcp", pfc=())
    printed.remember(tmp_path, "boot-1", whole := plan_of(server)[1])
    assert apply(server, "mlnx_qos -i rail1 --trust dscp").status == 0
    rest = plan_of(server)[1]
    assert len(rest) < len(whole)
    printed.remember(tmp_path, "boot-1", rest)
    noted = printed.recall(tmp_path, "boot-1")
    assert [each.step for each in printed.begun(noted, rest)] == [each.step for each in whole]
    printed.remember(tmp_path, "boot-1", other := plan_of(odd_rail({"pfc": (3, 4)}, pfc=()))[1])
    assert [each.step for each in printed.recall(tmp_path, "boot-1")] == [each.step for each in other]


def test_a_host_that_needs_only_hands_is_not_told_that_there_is_nothing_to_do():
    assert "`hostcheck fix` lists what this host needs" in lasting_script_for(sick("rdma-rate-degraded"))


def test_a_setting_for_all_rails_is_not_put_down_to_the_first():
    assert "# pfc-priority-mismatch: " in script_for(with_conf(gpu_server(2), NCCL_IB_TC=160))


def test_the_kind_of_a_step_does_not_depend_on_its_advice():
    advised = warning(HOST, "it hangs", evidence=[], fix="Reboot.")
    stated = warning(HOST, "it hangs", evidence=[], fix="Switch it off and on.", steps=[REBOOT])
    assert [planned.step.kind for planned in plan_for([advised, stated])] == ["hands", "reboot"]


@pytest.mark.parametrize(
    ("xid", "kind", "command"),
    [(48, "hands", "nvidia-smi --gpu-reset"), (64, "hands", "nvidia-bug-report"), (79, "reboot", "nvidia-bug-report")],
)
def test_an_xid_gets_the_step_that_ends_it(xid, kind, command):
    server = gpu_server(2)
    address = server.gpus[1].pci.bdf.removesuffix(".0")
    server.kernel_log.append(f"[86000.0] NVRM: Xid (PCI:{address}): {xid}, pid=1, name=python, a fault")
    (planned,) = plan_of(server)[1]
    assert (planned.step.kind, planned.commands[0].startswith(command)) == (kind, True)


@pytest.mark.parametrize("rule", ["iommu-translation", "rdma-firmware-mismatch"])
def test_a_fix_that_needs_a_reboot_says_so(rule):
    assert {planned.step.kind for planned in plan_of(sick(rule))[1] if planned.rule == rule} == {"reboot"}


def test_the_script_never_changes_an_interface_that_is_in_a_pod():
    node = gpu_server(3)
    node.nics[1].pfc = (3, 4)
    plan = plan_of(add_pod(node, devices=[1], moved=[1], is_exclusive=True))[1]
    (planned,) = (planned for planned in plan if planned.rule == "qos-inconsistent")
    assert planned.step.kind == "hands"
    assert planned.commands[-1] == "nsenter --target 5000 --net mlnx_qos -i net1 --pfc 0,0,0,1,0,0,0,0"


def test_it_stops_on_another_host_at_an_error_and_without_a_tool(apply):
    text = script_for(odd_rail(**FACTORY))
    for server, options, why in (
        (changed(odd_rail(**FACTORY), hostname="gpu-02"), {}, "this plan is for gpu-01"),
        (odd_rail(**FACTORY), {"without": ["mlnx_qos"]}, "mlnx_qos is not installed"),
    ):
        ran = apply(server, text, "--force", **options)
        assert (ran.status, ran.changes, why in ran.output) == (1, [], True)
    ran = apply(odd_rail(netdev="renamed"), text)
    assert (ran.status, len(ran.changes)) == (1, 1)


@pytest.mark.parametrize("without", [[], ["rdma"]])
def test_it_stops_while_a_job_uses_the_nics_unless_forced(apply, without):
    text = script_for(server := sick("roce-mtu"))
    with_job(server).links["/proc/5000/fd/9"] = "/dev/infiniband/uverbs0"
    ran = apply(server, text, without=without)
    assert (ran.status, ran.changes, "a job uses the NICs" in ran.output) == (1, [], True)
    assert apply(server, text, "--force").changes == ["ip link set rail1 mtu 9000"]


def test_fabric_manager_is_not_restarted_under_a_job_on_one_host(apply):
    text = script_for(server := stopped_fabric_manager())
    server.add_process(5000, opens=["/dev/nvidia-uvm"])
    ran = apply(server, text)
    assert (ran.status, ran.changes, "a program uses the GPUs" in ran.output) == (1, [], True)


def test_a_riser_is_found_by_the_cards_behind_it(hostcheck, tmp_path):
    server = gpu_server(2)
    server.devices[1].link = (8, 16)
    (step,) = json.loads(hostcheck("fix", "--from", server.write(tmp_path), "--format=json").out)["steps"]
    assert [part["name"] for part in step["parts"]] == ["GPU0", "mlx5_0"]


def test_a_storage_client_on_another_nic_is_no_job(apply):
    text = script_for(server := sick("roce-mtu"))
    server.queue_pairs.append({"ifname": "mlx5_10", "type": "RC", "state": "RTS", "pid": 700})
    assert apply(server, text).status == 0


def test_the_sites_other_settings_stay_and_the_file_is_backed_up(apply):
    before = "# Ticket 12\nNCCL_IB_DISABLE=1\nNCCL_IB_TC=106\nNCCL_IB_DISABLE=1\nNCCL_DEBUG=WARN"
    apply(server := with_files(gpu_server(2), {"/etc/nccl.conf": before}), script_for(server))
    assert server.files["/etc/nccl.conf"] == "# Ticket 12\nNCCL_IB_TC=106\nNCCL_DEBUG=WARN\n"
    assert server.files["/etc/nccl.conf.before-hostcheck"] == before


def test_what_a_job_has_set_is_never_edited():
    server = gpu_server(2)
    server.add_job(env={"NCCL_CONF_FILE": "/etc/theirs"}, uses_rdma=False)
    server.files["/etc/theirs"] = "NCCL_IB_DISABLE=1\n"
    assert {each.step.kind for each in plan_of(server)[1]} == {"hands"}


def test_an_mtu_waits_for_the_switchs():
    (step,) = plan_of(with_switches(odd_rail(mtu=1500), odd={"frame": 1518}))[1]
    assert (step.step.kind, step.commands) == ("hands", ("ip link set rail1 mtu 9000",))


@pytest.mark.parametrize("rule", list(filter(None, FAULTS)))
def test_every_alarm_has_a_step_and_a_note_has_none(rule):
    report, plan = plan_of(sick(rule, server=gpu_server(2)))
    alarms = {each.rule for each in report.outcome.findings if each.is_alarm}
    assert {each.rule for each in plan} == alarms
    assert all(each.step.is_applied or each.step.text for each in plan)


def test_run_points_to_a_plan_only_where_it_has_commands():
    pointed = ["hostcheck fix" in " ".join(overview(check(sick(rule)).report)) for rule in ("roce-mtu", "gpu-errors")]
    assert pointed == [True, False]


def test_a_healthy_host_has_nothing_to_do(hostcheck, tmp_path):
    capture = Server().write(tmp_path)
    for options in ([], ["--persist"]):
        ran = hostcheck("fix", "--from", capture, *options)
        assert (ran.status, ran.out.splitlines()[2:]) == (0, ["# There is nothing to do."])


def test_text_from_a_host_stays_text(apply):
    name = "a'\"$(ip)`ip`;\\*"
    server = gpu_server(3, f"{name}\nip")
    changed(server.nics[1], netdev=name, mtu=1500, gbps=100, switch=f"{name} HOSTCHECK_END")
    server.nics[2].mtu = 1500
    text = script_for(server)
    assert apply(server, text).changes == []  # No host has such a name.
    server.hostname = f"{name}\\nip"
    assert apply(server, text).changes == [f"ip link set {name} mtu 9000", "ip link set rail2 mtu 9000"]


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not installed")
def test_shellcheck_is_silent(scripts):
    """On the scripts of the tests above too, where they have run."""
    (scripts / "many.sh").write_text(script_for(many_faults()))
    plans = [file for file in scripts.iterdir() if file.read_text().startswith("#!")]
    ran = subprocess.run(["shellcheck", *plans], capture_output=True, text=True, check=False)
    assert (ran.returncode, ran.stdout) == (0, "")
