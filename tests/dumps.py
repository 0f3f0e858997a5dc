"""Builds what a hung job leaves: flight-recorder dumps, RAS reports and py-spy dumps."""

import json
import pickle

START = 1_790_000_000 * 10**9
MILLISECOND = 10**6
TORCH = "/venv/lib/python3.11/site-packages/torch"
FRAMES = [
    {"name": "all_reduce", "filename": f"{TORCH}/distributed/distributed_c10d.py", "line": 3000},
    {"name": "step", "filename": "train.py", "line": 47},
]


class Recorder:
    """One rank's flight recorder. `groups` has the members of each group but the whole job's."""

    def __init__(self, rank, size, backend="nccl", groups=None):
        self.rank, self.backend, self.entries, self.now = rank, backend, [], START
        own = {name: list(ranks) for name, ranks in (groups or {}).items() if rank in ranks}
        self.groups = {"0": list(range(size))} | own
        self.status = {}
        self.counts = {}

    def call(self, name="all_reduce", group="0", *, is_done=True, size=64, after=100, late=0):
        """Record a call `after` milliseconds after the last. It is `late` for this call only."""
        is_p2p = name.startswith(("send", "recv"))
        number = self.counts[group, is_p2p] = self.counts.get((group, is_p2p), 0) + 1
        index = list(self.groups).index(group)
        self.now += after * MILLISECOND
        self.entries.append(
            {
                "frames": FRAMES,
                "record_id": len(self.entries),
                "pg_id": index,
                "process_group": (group, "default_pg" if group == "0" else "undefined"),
                "thread_name": "python3",
                "thread_id": "140294836034432",
                "collective_seq_id": self.counts.get((group, False), 0),
                "p2p_seq_id": self.counts.get((group, True), 0),
                "op_id": number,
                "profiling_name": f"{self.backend}:{name}",
                "time_created_ns": self.now + late * MILLISECOND,
                "input_sizes": [[size]],
                "input_dtypes": ["Float"],
                "output_sizes": [[size]],
                "output_dtypes": ["Float"],
                "state": "completed" if is_done and self.backend == "nccl" else "scheduled",
                "time_discovered_started_ns": None,
                "time_discovered_completed_ns": None,
                "retired": is_done,
                "timeout_ms": 600_000,
                "is_p2p": is_p2p,
            }
        )
        status = self.status.setdefault(str(index), {"last_completed_collective": -1})
        status["last_enqueued_collective"] = number
        if is_done:
            status["last_completed_collective"] = number
        return self

    def steps(self, count, *call, **options):
        for _ in range(count):
            self.call(*call, **options)
        return self

    def waits(self, *call, **options):
        return self.call(*call, is_done=False, **options)

    def only_active(self):
        self.entries = [entry for entry in self.entries if entry["state"] != "completed"]
        return self

    def fields(self):
        config = {name: {"name": name, "desc": "", "ranks": str(ranks)} for name, ranks in self.groups.items()}
        if self.backend == "gloo":
            config = {"": {"name": "", "desc": "", "ranks": config["0"]["ranks"] if len(config) == 1 else "[]"}}
        return {"version": "2.10", "pg_config": config, "pg_status": self.status, "entries": self.entries}

    def as_pickle(self):
        return pickle.dumps(self.fields(), protocol=2)

    def as_json(self):
        entries = [{key: value for key, value in entry.items() if key != "frames"} for entry in self.entries]
        return json.dumps(self.fields() | {"entries": entries}, sort_keys=True, separators=(",", ":")).encode()


def recorders(size=4, steps=3, **options):
    """A job that has run well so far."""
    return [Recorder(rank, size, **options).steps(steps) for rank in range(size)]


def files_of(ranks, form="as_pickle"):
    return {f"trace_{each.rank}": getattr(each, form)() for each in ranks}


LOADING = ["wait (threading.py:327)", "load_batch (train.py:29)", "<module> (train.py:44)"]
BACKWARD = ["_engine_run_backward (torch/autograd/graph.py:979)", "<module> (train.py:47)"]
BARRIER = ["barrier (torch/distributed/distributed_c10d.py:5356)", "<module> (train.py:46)"]
ITEM = ["<module> (train.py:50)"]


def py_spy(pid, frames, state="idle"):
    lines = [f"Process {pid}: python3 train.py", "Python v3.11.7 (/usr/bin/python3.11)", ""]
    lines += [f'Thread {pid} ({state}): "MainThread"', *(f"    {frame}" for frame in frames)]
    lines += [f'Thread {pid + 500} (idle): "Thread-1"', "    run (threading.py:1399)"]
    return "\n".join(lines) + "\n"


def py_spy_json(pid, frames):
    listed = []
    for frame in frames:
        name, place = frame.removesuffix(")").split(" (")
        file, line = place.split(":")
        listed.append({"name": name, "filename": f"/job/{file}", "short_filename": file, "line": int(line)})
    thread = {"pid": pid, "thread_name": "MainThread", "active": False, "owns_gil": False, "frames": listed}
    return json.dumps([thread], indent=2)


def ras_text(*, errors=(), warnings=(), size=4):
    return "\n".join(
        [
            "NCCL version 2.29.7 compiled with CUDA 12.4",
            "Job summary",
            "===========",
            "(total)   per node  per process    (total)  (total)",
            f"      1          {size}            1          {size}        {size}",
            "Communicators... (0.001s)",
            "    #  in group  per comm  per node  per comm  in group",
            f"    0         1         1         {size}         {size}         {size}   RUNNING      OK",
            "Errors",
            *errors,
            "Warnings",
            *warnings,
            "",
        ]
    )


def _process(rank):
    return f"GPU {rank} managed by process {100 + rank} on node 192.0.2.61"


def ras_missing(rank):
    return [
        "#0-0 (af114ddb182810bd) INCOMPLETE",
        "  Missing communicator data from 1 rank",
        f"  Rank {rank} -- {_process(rank)}",
    ]


def ras_behind(rank, launched=5):
    return [
        "#0-0 (af114ddb182810bd) MISMATCH",
        "  Communicator ranks have different AllReduce operation counts",
        f"  3 ranks have launched up to operation {launched + 1}",
        f"  Rank {rank} has launched up to operation {launched} -- {_process(rank)}",
    ]


def ras_json(counts, *, errors=None, second=0, indent=2):
    """A rank whose count is None has not answered."""
    ranks, missing = [], []
    for rank, count in enumerate(counts):
        member = {"rank": rank, "host": "192.0.2.61", "pid": 100 + rank, "cuda_dev": rank, "nvml_dev": rank}
        status = {"init_state": 0, "async_error": (errors or {}).get(rank, 0)}
        status |= dict.fromkeys(("finalize_called", "destroy_flag", "abort_flag"), False)
        if count is None:
            missing.append(member | {"status": {"unresponsive": True, "considered_dead": False}})
        else:
            ranks.append(member | {"status": status, "collective_counts": {"Broadcast": 1, "AllReduce": count}})
    communicator = {"hash": "0xaf114ddb182810bd", "size": len(counts), "ranks": ranks, "missing_ranks": missing}
    report = {"nccl_version": "2.29.7", "timestamp": f"2026-03-04 11:22:{second:02}", "communicators": [communicator]}
    return json.dumps(report, indent=indent) + "\n"
