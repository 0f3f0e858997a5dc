"""A small DDP job over Gloo: training.py FOLDER FAULT RANK. The fault strikes that rank from the third step on."""

import itertools
import os
import sys
import time
from pathlib import Path

import torch

folder, fault, rank = Path(sys.argv[1]), sys.argv[2], int(os.environ["RANK"])


def load_batch(is_faulty):
    while is_faulty and fault == "hang" and not (folder / "give-up").exists():
        time.sleep(0.2)
    if is_faulty and fault == "hang":
        raise OSError("shard-0042.tar cannot be read")
    time.sleep(0.5 if is_faulty else 0.02)
    return torch.ones(8, 64)


torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
for step in itertools.count():
    if step == 3:
        (folder / f"began-{rank}").touch()
    model(load_batch(step >= 3 and rank == int(sys.argv[3]))).sum().backward()
