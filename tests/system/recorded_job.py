"""A gloo job of four ranks for tests/system/test_dumps.py. It stages one fault after another, and dumps each.

Run it with PyTorch's Python and a folder. Each rank is a fork, so PyTorch is imported once.
"""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

RANKS = 4


def load_batch():
    threading.Event().wait()


def steps(rank, delay):
    for _ in range(20):
        time.sleep(delay if rank == 1 else 0.02)
        dist.all_reduce(torch.ones(8))


def healthy(rank):
    steps(rank, 0.02)


def late(rank):
    steps(rank, 0.2)


def blocked(rank):
    if rank == 2:
        load_batch()
    dist.all_reduce(torch.ones(8))


def other_call(rank):
    if rank == 3:
        dist.barrier()
    else:
        dist.all_reduce(torch.ones(8))


def chain(rank):
    """Rank 3 holds up rank 2 in their own group, and so ranks 0 and 1 in the whole job's."""
    pairs = [dist.new_group([0, 1]), dist.new_group([2, 3])]
    dist.all_reduce(torch.ones(8), group=pairs[rank // 2])
    if rank == 3:
        load_batch()
    dist.all_reduce(torch.ones(8), group=pairs[rank // 2])
    dist.barrier()


def crossed(rank):
    """Rank 0 calls two groups in the other order."""
    groups = [dist.new_group(range(RANKS)), dist.new_group(range(RANKS))]
    for group in groups:
        dist.all_reduce(torch.ones(8), group=group)
    dist.all_reduce(torch.ones(8), group=groups[rank == 0])


def run_rank(rank, fault, folder):
    dist.init_process_group("gloo", f"file://{folder}/.store", rank=rank, world_size=RANKS)
    dist.barrier()
    dumper = threading.Thread(target=dump, args=(rank, folder))
    dumper.start()
    (folder / f".started{rank}").touch()
    fault(rank)
    (folder / f".ended{rank}").touch()
    dumper.join()


def dump(rank, folder):
    wait_for(folder, ".dump", 1)
    (folder / f"pickle/trace_{rank}").write_bytes(torch._C._distributed_c10d._dump_fr_trace())
    (folder / f"json/trace_{rank}.json").write_bytes(torch._C._distributed_c10d._dump_fr_trace_json())
    (folder / f".dumped{rank}").touch()
    wait_for(folder, ".dumped", RANKS)
    os._exit(0)


def wait_for(folder, mark, count):
    deadline = time.monotonic() + 60
    while len(list(folder.glob(f"{mark}*"))) < count:
        if time.monotonic() > deadline:
            os._exit(1)
        time.sleep(0.05)


def record(fault, folder):
    for name in ("pickle", "json", "stacks", "stacks-json"):
        (folder / name).mkdir(parents=True)
    pids = [os.fork() or run_rank(rank, fault, folder) for rank in range(RANKS)]
    if fault in (healthy, late):
        wait_for(folder, ".ended", RANKS)
    else:
        wait_for(folder, ".started", RANKS)
        time.sleep(3)
        for rank, pid in enumerate(pids):
            spy = [Path(sys.executable).with_name("py-spy"), "dump", "--nonblocking", "--pid", str(pid)]
            (folder / f"stacks/rank{rank}.txt").write_bytes(subprocess.check_output(spy))
            (folder / f"stacks-json/rank{rank}.json").write_bytes(subprocess.check_output([*spy, "--json"]))
    (folder / ".dump").touch()
    for pid in pids:
        os.waitpid(pid, 0)


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    for each in (healthy, late, blocked, other_call, chain, crossed):
        record(each, Path(sys.argv[1], each.__name__))
