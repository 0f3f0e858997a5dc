"""The limits of the rules for one host, each with a case on either side."""

import pytest

from tests.builder import gpu_server
from tests.checking import check, check_job_view, later
from tests.gpu_texts import QUERY, element
from tests.job_hosts import GB, SS, add_rank, carry, hold_queue_pair, put_in_pod
from tests.links import with_switches
from tests.rules.results import check_probe, grown, severity
from tests.rules.servers import (
    bond,
    changed,
    on_grace,
    port_folder,
    with_answer,
    with_files,
    with_job,
    with_nccl,
)
from tests.software_hosts import in_container
from tests.working_ranks import THERE, accepted, add_waiter, connects, listens, serves, set_loads, set_work


def kinds(result, rule):
    return [finding.kind for finding in result.findings if finding.rule == rule]


def gpus(*others, seconds=0, **first):
    """A server whose GPUs have these readings. The first is GPU0's."""
    server = later(gpu_server(1 + len(others)), seconds)
    *texts, end = server.tree().files[QUERY].decode().split("</gpu>")
    readings = (gpu_readings(**each) for each in (first, *others))
    server.files[QUERY] = "</gpu>".join([*map(str.__add__, texts, readings), end])
    return server


def gpu_readings(mhz=2000, busy=100, limit=700, active=(), microseconds=None):
    reasons = ("hw_thermal_slowdown", "sw_thermal_slowdown", "sw_power_cap")
    states = {f"clocks_event_reason_{each}": "Active" if each in active else "Not Active" for each in reasons}
    text = element("clocks_event_reasons", states) + element("clocks", {"sm_clock": f"{mhz} MHz"})
    text += element("gpu_power_readings", {"current_power_limit": f"{limit} W"})
    text += element("utilization", {"gpu_util": f"{busy} %"})
    if microseconds is not None:
        counter = {"clocks_event_reasons_counters_sw_therm_slowdown": f"{microseconds} us"}
        text += element("clocks_event_reasons_counters", counter)
    return text


@pytest.mark.parametrize(
    ("gpu", "expected"),
    [
        ({"mhz": 1500}, []),
        ({"mhz": 1499}, ["warning clock"]),
        ({"mhz": 900, "busy": 80}, ["warning clock"]),
        ({"mhz": 900, "busy": 79}, []),
        ({"mhz": 1200, "active": ["sw_power_cap"]}, []),
        ({"mhz": 1199, "active": ["sw_power_cap"], "limit": 686}, ["warning clock"]),
        ({"mhz": 900, "active": ["sw_power_cap"], "limit": 685}, ["warning power-limit"]),
        ({"mhz": 900, "limit": 685}, ["warning clock", "warning power-limit"]),
        ({"active": ["sw_thermal_slowdown"]}, ["info heat"]),
        ({"mhz": 900, "active": ["sw_thermal_slowdown"]}, ["warning heat"]),
        ({"mhz": 900, "active": ["hw_thermal_slowdown"]}, ["warning heat"]),
    ],
    ids=str,
)
def test_a_gpus_clock_and_power_limit(gpu, expected):
    assert [f"{each.severity} {each.kind}" for each in check(gpus({}, **gpu)).findings] == expected


@pytest.mark.parametrize(("microseconds", "expected"), [(7_000_000, ["heat"]), (6_999_999, []), (None, [])])
def test_a_slowdown_counts_from_a_tenth_of_the_time(microseconds, expected):
    result = check(gpus(microseconds=microseconds, seconds=60), since=gpus(microseconds=1_000_000))
    assert kinds(result, "gpu-throttled") == expected


@pytest.mark.parametrize(
    ("counters", "expected"),
    [
        ({"rp_cnp_handled": 6000, "port_xmit_packets": 599_999}, "info"),
        ({"rp_cnp_handled": 6000, "port_xmit_packets": 600_000}, None),
        ({"rp_cnp_handled": 5999, "port_xmit_packets": 6000}, None),
        ({"rp_cnp_handled": 6000, "port_xmit_data": 599_999 * 1024}, "info"),
        ({"rp_cnp_handled": 6000, "port_xmit_data": 600_000 * 1024}, None),
    ],
    ids=str,
)
def test_congestion_takes_a_hundred_notifications_a_second_and_over_one_in_a_hundred_packets(counters, expected):
    assert severity(grown(gpu_server(2), **counters), "roce-congestion") == expected


@pytest.mark.parametrize(
    ("gbps", "expected"), [((380, 19), []), ((380, 18), [""]), ((41, 0), [""]), ((39, 0), ["one-queue-pair"])]
)
def test_a_bonds_member_is_idle_below_a_twentieth_of_a_busy_one(gbps, expected):
    before = bond()
    after = later(before)
    for number, rate in enumerate(gbps):
        with_answer(before, f"ethtool_statistics_rail{number}", tx_prio3_bytes=0)
        with_answer(after, f"ethtool_statistics_rail{number}", tx_prio3_bytes=rate * 60 * 10**9 // 8)
    assert kinds(check(after, since=before), "roce-bond-idle") == expected


def test_two_queue_pairs_are_enough_for_a_bond():
    assert kinds(check(with_job(bond(), env={"NCCL_IB_QPS_PER_CONNECTION": 2})), "roce-bond-idle") == []


@pytest.mark.parametrize(("frame", "words"), [(4192, "leaf-1"), (4191, "9216")])
def test_a_small_switch_port_is_raised_to_the_others_frame_only_if_that_is_enough(frame, words):
    result = check(with_switches(gpu_server(2), frame=frame, odd={"frame": 1518}))
    (finding,) = (each for each in result.findings if "mlx5_1" in each.subjects)
    assert words in finding.fix and "4192" in finding.fix


@pytest.mark.parametrize(
    ("kind", "count", "expected"),
    [("correctable", 100, "info"), ("correctable", 99, None), ("nonfatal", 10, "info"), ("nonfatal", 9, None)],
)
def test_a_total_of_pcie_errors_stands_out_from_a_least_count(kind, count, expected):
    server = gpu_server(1)
    server.nics[0].pci.aer = {kind: count}
    assert severity(check(server), "pcie-errors") == expected


def test_harmless_pcie_errors_do_not_count_towards_a_total():
    server = gpu_server(1)
    server.files[f"{server.nics[0].pci.folder}/aer_dev_nonfatal"] = "UnsupReq 41\nTOTAL_ERR_NONFATAL 50\n"
    assert severity(check(server), "pcie-errors") is None


def shm(size, pid="self"):
    return {f"/proc/{pid}/mounts": f"shm /dev/shm tmpfs rw,size={size}k 0 0\n"}


@pytest.mark.parametrize(
    ("release", "kibibytes"),
    [("2.12.0", 7169), ("2.23.0", 10254), ("2.24.0", 13868), ("2.25.0", 31153), ("2.27.0", 32227), ("2.28.0", 33409)],
)
def test_the_room_that_one_rank_of_each_release_takes(release, kibibytes):
    def judged(size):
        server = with_files(with_nccl(gpu_server(1), release), shm(size))
        return severity(check_job_view(server), "nccl-shm-too-small")

    assert (judged(kibibytes - 1), judged(kibibytes)) == ("warning", None)


@pytest.mark.parametrize(("is_in_pod", "words"), [(True, "emptyDir"), (False, "--shm-size")])
def test_shared_memory_is_enlarged_where_the_job_runs(is_in_pod, words):
    server = in_container(with_files(with_job(gpu_server(1), hosts=1), shm(1024, 5000)))
    server = put_in_pod(server, 5000) if is_in_pod else server
    assert words in check_job_view(server, pid=5000).finding("nccl-shm-too-small").fix


def test_a_function_with_roce_turned_off_is_told_to_turn_it_on():
    server = gpu_server(1)
    server.files |= {f"{port_folder(server.nics[0])}/{folder}": None for folder in ("gids", "gid_attrs")}
    assert "enable_roce" in check(server).finding("roce-gid-invalid").fix


def test_a_switch_that_sorts_roce_elsewhere_is_a_note_on_a_lossy_fabric():
    server = with_switches(gpu_server(1), apps=[(5, 4, 26)])
    lossy = check(server, config='[roce]\nmode = "lossy"')
    assert (severity(check(server), "pfc-switch-mismatch"), severity(lossy, "pfc-switch-mismatch")) == (
        "warning",
        "info",
    )


def test_the_narrow_link_of_a_nic_on_graces_board_is_as_built():
    server = on_grace(gpu_server(1))
    server.nics[0].pci.link = server.nics[0].port.max_link = (32, 8)
    assert severity(check_probe(server, 221.3), "rdma-bandwidth-low") == "info"


SIZES = {"RANK": 0, "WORLD_SIZE": 4, "LOCAL_WORLD_SIZE": 1}
VERBS = ["/dev/nvidia0", "/dev/infiniband/uverbs0"]


def live(result):
    return result.results["nccl-tcp-fallback-live"]


@pytest.mark.parametrize(("on_rails", "result"), [(6 * GB - 4, "fail"), (6 * GB, "skipped")])
def test_with_one_reading_tcp_must_have_carried_over_ten_times_the_rails_bytes(on_rails, result):
    server = hold_queue_pair(add_rank(gpu_server(1), 4000, SIZES), 4000)
    carry(server.nics[0], on_rails)
    assert live(check(server)) == result


@pytest.mark.parametrize(
    ("on_tcp", "on_rails", "has_stranger", "result"),
    [
        (0, 60 * 10**6, False, "pass"),
        (0, 60 * 10**6 - 4, False, "skipped"),
        (60 * 10**6, GB, True, "skipped"),
        (60 * 10**6 - 1, GB, True, "pass"),
        (-GB, GB, False, "skipped"),
    ],
)
def test_between_two_readings_a_way_counts_from_a_megabyte_a_second(on_tcp, on_rails, has_stranger, result):
    before = hold_queue_pair(add_rank(gpu_server(1), 4000, SIZES), 4000)
    after = later(hold_queue_pair(before, 77) if has_stranger else before)
    after.files[SS] = after.files[SS].replace(str(60 * GB), str(60 * GB + on_tcp))
    carry(after.nics[0], on_rails)
    assert live(check(after, since=before)) == result


@pytest.mark.parametrize(("has_ownerless_pair", "result"), [(False, "fail"), (True, "skipped")])
def test_an_open_rdma_device_excuses_tcp_only_if_queue_pairs_may_be_hidden(has_ownerless_pair, result):
    server = add_rank(gpu_server(1), 4000, SIZES, opens=VERBS)
    carry(server.nics[0], 60 * GB)
    assert live(check(hold_queue_pair(server, None) if has_ownerless_pair else server)) == result


@pytest.mark.parametrize(("load", "result"), [((95, 244), "fail"), ((94, 244), "pass"), ((100, 246), "pass")], ids=str)
def test_a_gpu_waits_if_it_is_busy_at_under_35_percent_of_its_power(load, result):
    server = set_loads(with_job(gpu_server(1)), load)
    assert check(later(server, 600), since=server).results["job-stalled"] == result


@pytest.mark.parametrize(
    ("sent", "has_stranger", "result"),
    [
        (6 * 10**6 - 4, False, "fail"),
        (6 * 10**6, False, "pass"),
        (6 * 10**6 - 4, True, "fail"),
        (6 * 10**6, True, "skipped"),
    ],
)
def test_a_job_stands_still_below_ten_kilobytes_a_second(sent, has_stranger, result):
    server = set_loads(with_job(gpu_server(1)), (100, 115))
    after = later(hold_queue_pair(server, 77) if has_stranger else server, 600)
    carry(after.nics[0], sent)
    assert check(after, since=server).results["job-stalled"] == result


def test_a_job_is_not_measured_across_a_reboot():
    server = set_loads(with_job(gpu_server(1)), (100, 115))
    assert check(changed(later(server, 600), boot_id="boot-2"), since=server).results["job-stalled"] == "skipped"


@pytest.mark.parametrize(
    ("cpus", "ran", "queued", "age", "result"),
    [
        ("7", 0.5, 0.25, 3600, "fail"),
        ("7", 0.5, 0.24, 3600, "pass"),
        ("7", 0.375, 0.25, 3600, "pass"),
        ("0-15", 0.25, 0.5, 3600, "fail"),
        ("0-15", 0.25, 0.49, 3600, "pass"),
        ("7", 0.25, 0.75, 60, "fail"),
        ("7", 0.25, 0.75, 59, "skipped"),
    ],
)
def test_the_share_of_time_in_the_queue_for_a_cpu(cpus, ran, queued, age, result):
    server = set_work(with_job(gpu_server(2), cpus=cpus, age=age), 5000, 5100, ran=age * ran, queued=age * queued)
    assert check(server).results["job-cpu-starved"] == result


TORCHRUN = "torchrun --nnodes=2 "
MASTER = TORCHRUN + "--master_addr=192.0.2.10 "
ELASTIC = TORCHRUN + "--rdzv_backend=c10d "
SCRIPT = {"SLURM_JOB_ID": 4711, "SLURM_NTASKS": 2, "SLURM_PROCID": 0}


@pytest.mark.parametrize(
    ("command", "sockets", "age", "expected"),
    [
        (MASTER + "--node_rank=1", [], 30, ["not-served"]),
        (MASTER + "--node_rank=1", [], 29, []),
        (MASTER + "--node_rank=1", [connects(29500)], 600, []),
        (MASTER, serves(29500), 299, []),
        (MASTER, serves(29500), 300, ["peers-missing"]),
        (MASTER, [listens(29500), connects(29500)], 60, []),
        (MASTER, [*serves(29500), accepted(29500)], 600, ["peers-missing"]),
        (MASTER, [listens(8000), connects(443)], 60, ["not-served"]),
        (TORCHRUN + "--master_addr=a", serves(29500), 60, []),
        (TORCHRUN + "--master_addr=a", [connects(29500)], 60, []),
        (TORCHRUN + "--master_addr=a --node_rank=1", [listens(29500), connects(29500)], 60, []),
        (ELASTIC, [], 60, ["not-served"]),
        (ELASTIC + "--rdzv_endpoint=[2001:db8::1]", [], 600, ["not-reached"]),
        (ELASTIC + "--rdzv_endpoint=[2001:db8::1]:7", [connects(7)], 600, []),
        (ELASTIC + "--rdzv_endpoint=localhost:0", [], 600, []),
        (TORCHRUN + "--rdzv_backend=etcd --rdzv_endpoint=a", [], 600, []),
        ("torchrun --master_port=7", serves(7), 600, []),
    ],
)
def test_a_launcher_at_its_rendezvous(command, sockets, age, expected):
    server = add_waiter(gpu_server(1), f"{command.strip()} train.py", sockets, age=age)
    assert kinds(check(server), "job-rendezvous-stuck") == expected


@pytest.mark.parametrize(
    ("env", "sockets", "work", "expected"),
    [
        (SCRIPT, serves(7), {}, ["no-srun"]),
        (SCRIPT, serves(7), {"load": (50, 300)}, []),
        (SCRIPT, serves(7), {"load": (0, 70)}, ["no-srun"]),
        (SCRIPT, serves(7), {"state": "R"}, []),
        (SCRIPT, [listens(7), connects(7)], {}, []),
        (SCRIPT, [*serves(7), accepted(7, THERE)], {}, []),
        (SCRIPT | {"SLURM_NTASKS": 3}, [*serves(7), accepted(7)], {}, ["peers-missing"]),
        (SCRIPT | {"SLURM_STEP_ID": 0}, serves(7), {}, ["peers-missing"]),
        (SCRIPT | {"RANK": 0}, serves(7), {}, ["peers-missing"]),
        ({"SLURM_NTASKS": 2, "SLURM_PROCID": 0}, serves(7), {}, ["peers-missing"]),
        ({"RANK": 0}, serves(7), {}, []),
    ],
)
def test_a_rank_at_its_rendezvous(env, sockets, work, expected):
    server = add_waiter(gpu_server(1), "python3 train.py", sockets, env=env, age=300, opens=["/dev/nvidia0"])
    if "load" in work:
        set_loads(server, work["load"])
    set_work(server, 4900, state=work.get("state"))
    assert kinds(check(server), "job-rendezvous-stuck") == expected
