"""`hostcheck nccl --log` on 500 MB, less one start-up, against `grep -c NCCL`."""

import itertools
import json
import random
import sys
import tempfile
from statistics import median

from tests.bench.ratios import Command, Rounds, Row, compile_source
from tests.nccl_logs import info, rank_lines, text_of, warn

SIZE = 500_000_000
MEMORY = Row("  its memory", 150, 44, " MiB")
READ_LOG = [sys.executable, "-m", "hostcheck", "nccl", "--format", "json", "--log"]
HOSTS = [f"gpu-{number:03}" for number in range(64)]
RANKS = list(enumerate(itertools.product(HOSTS, range(8))))


def start_up():
    """One communicator of 512 ranks, under `srun --label`."""
    return text_of(
        *([f"{rank:3}: {line}" for line in rank_lines(*at, rank=rank, nodes=64, channels=32)] for rank, at in RANKS)
    )


def step(collectives):
    """Each rank's line for a training step, and its trace of as many collectives."""
    progress = "[2026-03-04 11:22:33] iteration 1200/50000 | elapsed (ms): 8123.4 | lr: 2.9E-04 | loss: 2.3145 | NaN: 0"
    trace = (
        "AllReduce: opCount 1a2b sendbuff 0x7f3a52000000 recvbuff 0x7f3a52000000 count 6553600 datatype 9 op 0 root 0"
    )
    return text_of(
        *(
            [f"{rank:3}: {line}" for line in (progress, *[info(host, trace, gpu)] * collectives)]
            for rank, (host, gpu) in RANKS
        )
    )


def prose():
    """Generated text, in which no two lines of a block are alike, so that each is searched for every signature."""
    choose = random.Random(1)
    words = ["".join(choose.choices("etaoinshrdlucmwfgyp", k=choose.randint(2, 9))) for _ in range(3000)]
    return text_of(" ".join(choose.choices(words, k=20)) for _ in range(9000))


# What repeats, after the start-up of four communicators. The last two are the worst cases, which no real log is.
MIXES = {
    Row("training", 3.5, 30): step(0),
    Row("with collectives traced", 3.5, 13): step(3),
    Row("only start-ups", None, 18): start_up(),
    Row("only generated text", None, 370): prose(),
}


def write(path, repeated):
    """Returns the number of the last line, a failure."""
    lines = 1
    with open(path, "w") as log:
        for part in itertools.chain([start_up()] * 4, itertools.repeat(repeated)):
            lines += part.count("\n")
            log.write(part)
            if log.tell() >= SIZE:
                break
        log.write(warn(HOSTS[-1], "NET/IB: Got completion from peer 192.0.2.7<4711> with status=12 opcode=0") + "\n")
    return lines


def main():
    compile_source()
    holds = True
    for row, repeated in MIXES.items():
        with tempfile.TemporaryDirectory() as folder:
            last = write(path := f"{folder}/job.log", repeated)
            with open(short := f"{folder}/short.log", "w") as log:
                log.write(text_of(rank_lines(HOSTS[0], 0)))
            commands = {"grep": ["grep", "-c", "NCCL", path], "short": [*READ_LOG, short], "long": [*READ_LOG, path]}
            rounds = Rounds({name: Command(argv) for name, argv in commands.items()}, 5)
        report = json.loads(rounds.printed("long"))
        assert len(report["hosts"]) == len(HOSTS) and f":{last}: " in report["findings"][0]["evidence"][0]
        ratio = median((each["long"].seconds - each["short"].seconds) / each["grep"].seconds for each in rounds.costs)
        added = rounds.seconds("long") - rounds.seconds("short")
        holds &= row.holds(ratio, f"{added:.2f} s, grep {rounds.seconds('grep'):.2f} s")
        holds &= MEMORY.holds(rounds.mib("long"))
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
