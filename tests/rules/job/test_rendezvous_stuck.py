import pytest

from hostcheck.collectors.host import collect
from hostcheck.collectors.sources.recorder import Recorder
from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.working_ranks import THERE, accepted, add_waiter, connects, listens, serves

RULE = "job-rendezvous-stuck"
STATIC = "python3 /bin/torchrun --nnodes 2 --node-rank={} --master_addr 192.0.2.11 train.py --nnodes 9 --token=secret"
ELASTIC = "python3 -u -m torch.distributed.run --nnodes=2:4 --rdzv-backend=c10d --rdzv-endpoint=localhost train.py"
SCRIPT = {"SLURM_JOB_ID": 4711, "SLURM_NTASKS": 8, "SLURM_PROCID": 0}


def launcher(command, sockets=(), **process):
    return check(add_waiter(gpu_server(1), command, sockets, **process))


def rank(env, sockets, **process):
    return launcher("python3 train.py", sockets, env=env, opens=["/dev/nvidia0"], **process)


HEALTHY = {
    "has reached the master": lambda: launcher(STATIC.format(1), [connects(29500)]),
    "waits briefly for the master": lambda: launcher(STATIC.format(1), age=100),
    "waits briefly for a peer": lambda: launcher(ELASTIC, serves(29400), age=100),
    "has all its peers": lambda: launcher(ELASTIC, [*serves(29400), accepted(29400, THERE)]),
    "has only just started": lambda: launcher(ELASTIC, age=5),
    "needs no peer": lambda: launcher("torchrun --standalone train.py"),
    "a young batch script": lambda: rank(SCRIPT, serves(19711), age=20),
    "a server in a batch script": lambda: rank(SCRIPT, [*serves(19711), listens(8000)]),
    "a notebook in a batch script": lambda: rank(SCRIPT, [listens(8888)]),
}


@pytest.mark.parametrize("case", HEALTHY)
def test_a_start_that_may_still_succeed_is_quiet(case):
    assert RULE not in HEALTHY[case]().alarms


def test_a_launcher_that_has_started_ranks_is_not_waiting():
    server = add_waiter(gpu_server(1), ELASTIC)
    server.add_process(5000, parent=4900, uid=1000)
    assert check(server).results[RULE] == "not-applicable"


def test_options_also_come_from_variables():
    env = {"PET_NNODES": 2, "PET_NODE_RANK": 1, "PET_MASTER_ADDR": "bert-master-0", "PET_MASTER_PORT": 23456}
    assert "bert-master-0:23456" in launcher("torchrun train.py", env=env).finding(RULE).what


def test_a_snapshot_holds_no_argument_of_the_script_and_no_peers_address():
    recorder = Recorder(add_waiter(gpu_server(1), STATIC.format(0), [listens(29500), connects(29500)]).capture())
    collect(recorder)
    files = recorder.tree().files
    assert files["/proc/4900/cmdline"] == b"torchrun\0--nnodes=2\0--node_rank=0\0--master_addr=192.0.2.11\0"
    assert THERE.encode() not in files["/proc/4900/net/tcp"]


def test_the_messages():
    assert_messages(
        RULE,
        a_second_master=launcher(STATIC.format(0), [listens(29500), connects(29500)], age=40),
        nobody_serves=launcher(ELASTIC, age=40),
        the_master_is_not_reached=launcher(STATIC.format(1)),
        a_host_is_missing=launcher(ELASTIC, serves(29400)),
        a_rank_is_missing=rank({"RANK": 0, "WORLD_SIZE": 2}, serves(29500)),
        no_srun=rank(SCRIPT, serves(19711)),
    )
