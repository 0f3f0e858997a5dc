"""Writes logs in the words of NCCL 2.27, and reads them."""

import io

from hostcheck.collectors.job_log.log import Log
from hostcheck.collectors.job_log.reader import read_into

NICS = tuple(f"mlx5_{number}" for number in range(8))


def rank_lines(host, gpu=0, *, network="IB", nics=NICS, suffix="/GDRDMA", nodes=2, rank=0, channels=2, first=()):
    """What one rank prints for one communicator."""
    listed = " ".join(f"[{number}]{name}:1/RoCE" for number, name in enumerate(nics))
    comm = f"comm 0x55d{rank:06x}0 rank {rank}"
    identity = f"{comm} nranks {nodes * 8} cudaDev {gpu} nvmlDev {gpu} busId 18000 commId 0x1f2e3d4c5b6a7988"
    messages = [
        *first,
        "cudaDriverVersion 12080",
        "Bootstrap: Using eno1:192.0.2.10<0>",
        "NCCL version 2.27.7+cuda12.9",
        "NET/Plugin: Could not find: libnccl-net.so.",
        *([f"NET/IB : Using {listed} [RO]; OOB eno1:192.0.2.10<0>"] if network != "Socket" else []),
        *(["NET/IB : No device found.", "NET/Socket : Using [0]eno1:192.0.2.10<0>"] if network == "Socket" else []),
        f"Using network {network}",
        f"ncclCommInitRankConfig {identity} - Init START",
        f"Setting affinity for GPU {gpu} to ffffff,00000000,00ffffff",
        f"{comm} nRanks {nodes * 8} nNodes {nodes} localRanks 8 localRank {gpu} MNNVL 0",
        "Trees " + " ".join(f"[{channel}] {rank + 1}/-1/-1->{rank}->{rank - 1}" for channel in range(channels)),
        "P2P Chunksize set to 131072",
        f"ncclCommInitRankConfig {identity} - Init COMPLETE",
    ]
    suffix = "" if network == "Socket" else suffix
    for channel in range(channels):
        start = f"Channel {channel:02}/0 : {rank}[{gpu}] ->"
        messages += [f"{start} {rank + step}[{(gpu + step) % 8}] via P2P/CUMEM" for step in (1, 7)]
        if nodes > 1 and channel % 8 == gpu:
            messages += [
                f"{start} {rank + 8}[{gpu}] [{way}] via NET/{network}/{gpu}{suffix}" for way in ("receive", "send")
            ]
    return [info(host, message, gpu) for message in messages]


def info(host, message, gpu=0):
    return f"{host}:{4100 + gpu}:{4200 + gpu} [{gpu}] NCCL INFO {message}"


def warn(host, message, gpu=0):
    return f"{host}:{4100 + gpu}:{4200 + gpu} [{gpu}] misc/ibvwrap.cc:302 NCCL WARN {message}"


def text_of(*groups):
    return "".join(f"{line}\n" for group in groups for line in group)


def read_log(data):
    log = Log()
    list(read_into(log, io.BytesIO(data if isinstance(data, bytes) else data.encode()), "job.log"))
    return log


def torch_line(rank, message, time="04:12:09", release="2.6"):
    """A line of PyTorch's NCCL backend. Only from 2.2 does it have the rank, and from 2.4 the time."""
    start = "" if release < "2.2" else f"[rank{rank}]:"
    clock = "" if release < "2.4" else f"1201 {time}.250000000"
    return f"{start}[E{clock} ProcessGroupNCCL.cpp:629] {message}"


def timed_out(rank, call=7, operation="ALLREDUCE", elements=64, *, group=0, in_group=None, release="2.6", **when):
    """What a rank prints when its watchdog gives up."""
    in_group = rank if in_group is None else in_group
    sizes = "" if release < "2.1" else f"NumelIn={elements}, NumelOut={elements}, "
    caught = (
        f"[Rank {in_group}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum={call}, OpType={operation}, "
        f"{sizes}Timeout(ms)=600000) ran for 600031 milliseconds before timing out."
    )
    counters = f"last enqueued NCCL work: {call + 1}, last completed NCCL work: {call - 1}."
    status = {
        "2.3": f"[PG {group} Rank {in_group}] Timeout at NCCL work: {call}, {counters}",
        "2.4": f"[PG {group} (default_pg) Rank {in_group}] Exception (either an error or timeout) detected by "
        f"watchdog at work: {call}, {counters}",
        "2.6": f"[PG ID {min(group, 1)} PG GUID {group} Rank {in_group}]  failure detected by watchdog at work "
        f"sequence id: {call} PG status: {counters.replace('NCCL ', '')[:-1]}",
    }
    lines = [torch_line(rank, message, release=release, **when) for message in (caught, status.get(release)) if message]
    return [*lines, f"  what():  NCCL watchdog thread terminated with exception: {caught}"]


def waiting(ranks, *call, **options):
    return [line for rank in ranks for line in timed_out(rank, *call, **options)]


def signalled(rank, enqueued, completed):
    """What a rank prints when another has timed out."""
    message = (
        f"[PG ID 0 PG GUID 0(default_pg) Rank {rank}] Received a dump signal due to a collective timeout from  rank 1 "
        f"and we will try our best to dump the debug info. Last enqueued NCCL work: {enqueued}, "
        f"last completed NCCL work: {completed}.This is most likely caused by incorrect usages of collectives"
    )
    return [torch_line(rank, message)]


def crashed(rank, error="torch.OutOfMemoryError: CUDA out of memory."):
    lines = ("Traceback (most recent call last):", '  File "train.py", line 9, in <module>', error)
    return [f"[rank{rank}]: {line}" for line in lines]


def torchrun_summary(host, codes, time="04:13:20"):
    """`codes` are exit codes by rank, with the first to exit first."""

    def entry(rank):
        return [
            "[0]:",
            f"  time      : 2026-12-01_{time}",
            f"  host      : {host}",
            f"  rank      : {rank} (local_rank: {rank % 8})",
            f"  exitcode  : {codes[rank]} (pid: 4100)",
            "  error_file: <N/A>",
            "  traceback : To enable traceback see the manual",
        ]

    first, *others = codes
    return [
        f"E1201 {time}.000000 9 api.py:869] failed (exitcode: {codes[first]}) local_rank: {first % 8} (pid: 4100)",
        "Traceback (most recent call last):",
        "Failures:",
        *(line for rank in others for line in entry(rank)),
        "Root Cause (first observed failure):",
        *entry(first),
    ]


def started(hosts, **options):
    """The start-up of eight ranks on each of so many hosts."""
    places = [(f"gpu-{rank // 8 + 1:02}", rank % 8, rank) for rank in range(8 * hosts)]
    return [line for host, gpu, rank in places for line in rank_lines(host, gpu, rank=rank, nodes=hosts, **options)]


def benchmark(hosts, bus=370.0, collective="all_reduce", *, gpus=8, largest=8 << 30, wrong=0, year=2025, model=None):
    """A run of nccl-tests as the release of that year prints it. It reaches `bus` GB/s at the largest size."""
    ranks = [(host, gpu) for host in hosts for gpu in range(gpus)]
    share = (len(ranks) - 1) / len(ranks)
    ratio = {"all_reduce": 2 * share, "sendrecv": 1, "broadcast": 1}.get(collective, share) or 1
    operation = "sum" if collective in ("all_reduce", "reduce_scatter", "sendrecv") else "none"
    mark, is_new = "#" * (year > 2017), year >= 2022
    root = f"{0 if collective == 'broadcast' else -1:6}" * is_new
    lines = [f"# Collective test starting: {collective}_perf"] * (year >= 2025)
    lines += [f"{mark} nThread 1 nGpus 1 minBytes 8 maxBytes {largest} step: 2(factor) iters: 20", "# Using devices"]
    for rank, (host, gpu) in enumerate(ranks):
        process = " Group  0" * is_new + f" Pid {4100 + gpu:6}" * (year > 2017)
        lines.append(
            f"#  Rank {rank:2}{process} on {host:>10} device {gpu:2} [0x1b] {model or 'NVIDIA H100 80GB HBM3'}"
        )
    half = f"     time   algbw   busbw {'#wrong' if is_new else 'error'}"
    lines.append(f"#       size         count      type   redop{'    root' * is_new}{half}{half}")
    for size, speed in ((largest // 4, bus * 0.9), (largest // 2, bus * 0.95), (largest, bus)):
        figures = f"  {size * ratio / speed / 1000:7.1f}  {speed / ratio:6.2f}  {speed:6.2f}"
        check = wrong if is_new else "2e-07"
        in_place = "N/A" if collective in ("alltoall", "sendrecv") else check
        lines.append(
            f"{size:12}  {size // 4:12}     float  {operation:>6}  {root}{figures}  {check:>6}{figures}  {in_place:>6}"
        )
    verdict = "2 FAILED" if wrong else "0 OK"
    return [*lines, f"{mark} Out of bounds values : {verdict}", f"{mark} Avg bus bandwidth    : {bus * 0.95:g}"]
