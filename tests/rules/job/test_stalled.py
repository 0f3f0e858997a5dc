import pytest

from tests.builder import gpu_server
from tests.checking import check, later
from tests.golden import assert_messages
from tests.job_hosts import GB, SS, carry
from tests.rules.servers import with_job
from tests.working_ranks import set_loads, set_work

RULE = "job-stalled"
SPINS, WORKS, IDLE = (100, 115), (100, 600), (0, 70)
PIDS = (5000, 5100)


def job(*loads, **settings):
    server = with_job(gpu_server(2), env={"SLURM_JOB_ID": 4711}, **settings)
    for nic in server.nics:
        nic.counters |= {"port_xmit_data": 0, "port_rcv_data": 0}
    return set_loads(server, *loads)


def after(server, seconds=600):
    return check(later(server, seconds), since=server)


def gloo_job():
    server = job(IDLE, IDLE, hosts=1)
    server.files |= {f"/proc/{pid}/maps": "7f00-7f10 r-xp 0 09:00 1 /opt/libtorch_cpu.so\n" for pid in PIDS}
    return set_work(server, *PIDS, written=500)


@pytest.mark.parametrize("loads", [(WORKS, WORKS), (IDLE, IDLE)])
def test_still_rails_pass_if_no_gpu_waits_in_a_collective(loads):
    assert after(job(*loads)).results[RULE] == "pass"


def test_a_job_whose_rails_move_passes():
    server = job(SPINS, SPINS)
    moved = later(server, 600)
    carry(moved.nics[0], GB)
    assert check(moved, since=server).results[RULE] == "pass"


def test_short_intervals_add_up_to_ten_minutes_and_traffic_starts_the_count_again():
    server, state, results = job(SPINS, SPINS), None, []
    for number in range(8):
        if number == 4:
            carry(server.nics[0], GB)
        result = check(server := later(server, 240), state=state, track="timer")
        state = result.state
        results.append(result.results[RULE])
    assert results == ["skipped", "pass", "pass", "fail", "pass", "pass", "pass", "fail"]


@pytest.mark.parametrize("milliseconds, result", [(660_000, "fail"), (120_000, "pass"), (4, "skipped")])
def test_a_job_on_tcp_needs_no_earlier_reading(milliseconds, result):
    server = job(SPINS, SPINS, uses_rdma=False)
    server.files[SS] = server.files[SS].replace("cubic", f"cubic lastsnd:{milliseconds} lastrcv:{milliseconds}")
    assert check(server).results[RULE] == result


def test_a_run_that_takes_its_own_sample_keeps_the_timers_count():
    server = job(SPINS, SPINS)
    state = check(later(server, 500), state=check(server, track="timer").state, track="timer").state
    assert check(later(server, 610), since=later(server, 590), state=state).results[RULE] == "fail"


def test_a_suspended_job_is_not_flagged():
    assert after(set_work(job(SPINS, SPINS), *PIDS, state="T")).results[RULE] == "skipped"


def test_gloo_ranks_that_write_pass():
    server = gloo_job()
    assert check(set_work(later(server, 600), *PIDS, written=9000), since=server).results[RULE] == "pass"


def test_the_messages():
    assert_messages(
        RULE,
        every_gpu_waits=after(job(SPINS, SPINS)),
        over_tcp_one_gpu_is_idle=after(job(SPINS, IDLE, uses_rdma=False)),
        a_rank_is_stopped=after(set_work(job(WORKS, WORKS), 5100, state="T")),
        gloo=after(gloo_job()),
        over_nvlink=after(job(SPINS, SPINS, hosts=1)),
    )
