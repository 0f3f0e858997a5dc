"""Writes logs in the words of NCCL 2.27."""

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
