"""Logs in which one detail decides who is blamed, or which advice is given."""

import re

import pytest

from hostcheck.collectors.job_log.log import HostMessages, Line, LogMessage
from hostcheck.rules.views.logs.failure import first_error
from hostcheck.rules.views.logs.torn_names import without_torn_names
from tests.golden import assert_golden, messages
from tests.nccl_logs import (
    benchmark,
    crashed,
    info,
    rank_lines,
    read_log,
    signalled,
    text_of,
    timed_out,
    torch_line,
    torchrun_summary,
    waiting,
    warn,
)
from tests.rules.results import check_log

LOST = "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [192.0.2.11]:19379"
GAVE_UP = (
    "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 1800000ms for recv operation to complete"
)
BAD_SHARD = "OSError: [Errno 5] Input/output error: '/data/shard-0042.tar'"
STUCK = "[PG 0 Rank 5] ProcessGroupNCCL's watchdog got stuck for 480 seconds without making progress"
NO_ID = (
    "torch.distributed.DistBackendError: [{}] is setting up NCCL communicator and retrieving ncclUniqueId from [0] via "
    "c10d key-value store by key '0', but store->get('0') got error: wait timeout after 600000ms"
)
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
RETRIES = "NET/IB: Got completion from peer 192.0.2.7<1> with status=12"
NO_SOCKET = "Bootstrap : no socket interface found"
OOM_KILL = "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0."
CANCELLED = "slurmstepd: error: *** JOB 7 ON a CANCELLED AT 2026-03-04T11:22:33{} ***"
NODE_FAILURE = ["srun: error: Node failure on gpu-07"]
CHAINED = ["", "During handling of the above exception, another exception occurred:", ""]


def placed(*hosts):
    """NCCL's start-up of a job with a rank on each of these hosts. None stands for a rank whose lines are missing."""
    lines = []
    for rank, host in enumerate(hosts):
        identity = f"comm 0x5{rank}0 rank {rank} nranks {len(hosts)} cudaDev {rank} nvmlDev {rank} busId 1 commId 0x1f"
        lines += [info(host, f"ncclCommInitRankConfig {identity} - Init COMPLETE", rank)] if host else []
    return lines


def traceback(error):
    return ["Traceback (most recent call last):", '  File "train.py", line 9, in <module>', "    main()", error]


def gathered(ranks, taken, given):
    lines = waiting(ranks, operation="_ALLGATHER_BASE", elements=taken)
    return [line.replace(f"NumelOut={taken}", f"NumelOut={given}") for line in lines]


def gave_up(*ranks):
    return [line for rank in ranks for line in crashed(rank, GAVE_UP)]


def srun(task, ending, host="b"):
    return [f"srun: error: {host}: task {task}: {ending}"]


def exits(host="a", **codes):
    return torchrun_summary(host, {int(name[1:]): code for name, code in codes.items()})


HANGS = {
    "a nameless error before a silence": ([traceback(BAD_SHARD), waiting([0, 1, 3])], "rank:2"),
    "a nameless error after a silence": ([waiting([0, 1, 3]), traceback(BAD_SHARD)], "rank:2"),
    "a nameless error before all entered": ([placed(*"aabb"), traceback(BAD_SHARD), waiting(range(4))], ""),
    "a rank dies just before the timeout": (
        [torchrun_summary("b", {4: -11}, "04:12:08"), waiting(range(4))],
        "rank:4 b",
    ),
    "a rank dies with the timeout": ([waiting(range(2)), torchrun_summary("b", {4: -11}, "04:12:09")], ""),
    "memory runs out after the timeout": ([waiting([0, 1]), crashed(5)], "rank:5"),
    "another error after the timeout": ([waiting([0, 1]), crashed(5, BAD_SHARD)], ""),
    "a gather states the size": ([gathered(range(3), 64, 256)], "rank:3"),
    "a gather of two": ([gathered(range(2), 64, 128)], ""),
    "an uneven gather": ([gathered(range(3), 64, 257)], ""),
    "a gather of one": ([gathered(range(3), 64, 64)], ""),
    "an empty gather": ([gathered(range(3), 0, 256)], ""),
    "a broadcast between two": ([placed(*"ab"), waiting([0], operation="BROADCAST")], "rank:1 b"),
    "a broadcast among four": ([placed(*"aabb"), waiting(range(3), operation="BROADCAST")], ""),
    "a job of one rank": ([placed("a"), waiting([0])], ""),
    "all on one host": ([placed(*"aaaa"), waiting(range(4))], ""),
    "one host of two is shown": ([placed("a", "a", None, None), waiting(range(4))], ""),
    "one of three is silent": ([placed(*"aaa"), waiting([0, 1])], "rank:2 a"),
    "a whole host is silent": ([placed(*"aabb"), waiting([0, 1])], "rank:2 rank:3 b"),
    "part of a host is silent": ([placed(*"abbb"), waiting([0, 1])], ""),
    "one rank's log is missing": ([placed("a", "a", "b", None), waiting(range(3))], "rank:3"),
    "two ranks' logs are missing": ([placed(*"aaabbb", None, None), waiting(range(6))], ""),
    "a rank is far ahead": ([waiting(range(6)), signalled(7, 9, 9)], ""),
    "half of the job in a group": ([placed(*"aabb"), waiting([0, 1], group=3)], ""),
    "most of the job in a group": ([placed(*"aabb"), waiting(range(3), group=3)], "rank:3 b"),
    "one of two in a group": ([placed(*"ab"), waiting([0], group=3)], "rank:1 b"),
    "half of an old job": ([placed(*"aabb"), waiting([0, 1], release="2.1")], ""),
    "one of two in an old job": ([placed(*"ab"), waiting([0], release="2.1")], "rank:1 b"),
    "waits in two groups": ([timed_out(0), timed_out(1, 9, group=3)], ""),
    "gloo waits for one": ([placed(*"aabb"), gave_up(0, 1, 2)], "rank:3 b"),
    "gloo waits for two hosts": ([placed(*"aabb"), gave_up(0, 2)], ""),
    "gloo waits for a rank with no line": ([gave_up(0, 1, 3)], ""),
    "gloo's ranks have no labels": ([traceback(GAVE_UP)], ""),
    "rank 0 sends no id": ([crashed(3, NO_ID.format(3))], "rank:0"),
    "rank 0 waits for an id too": ([crashed(0, NO_ID.format(1)), crashed(3, NO_ID.format(3))], ""),
}

FAILURES = {
    "a victim's second exception": ([traceback(LOST), CHAINED, traceback("ValueError: no loss")], ""),
    "a kill after a cancellation": ([[CANCELLED.format(""), OOM_KILL], srun(5, "Out Of Memory")], "rank:5 b"),
    "words before a signal": ([crashed(3, BAD_SHARD), exits(r3=-11)], "rank:3 a"),
    "a signal before another process's words": ([srun(5, "Segmentation fault"), traceback(BAD_SHARD)], "rank:5 b"),
    "two ranks exit without a word": ([exits(r2=1, r0=1)], ""),
    "one rank exits without a word": ([exits(r2=1, r0=-15)], "rank:2 a"),
    "two victims and an exit": ([crashed(0, LOST), crashed(1, LOST), exits(r0=1, r1=1, r2=1)], "rank:2 a"),
    "one victim and an exit": ([crashed(0, LOST), exits(r0=1, r2=1)], ""),
    "one victim and an abort": ([crashed(0, LOST), exits(r0=1, r2=-6)], ""),
    "a node fails": ([NODE_FAILURE, crashed(0, LOST)], "gpu-07"),
    "a node fails after its peers": ([crashed(0, LOST), exits(r0=1), NODE_FAILURE], "gpu-07"),
    "a buffered traceback": ([traceback(BAD_SHARD), ["step 1 loss 2.31"] * 300, exits(r2=1)], "rank:2 a"),
    "an error before nccl's": ([crashed(3, BAD_SHARD), [warn("a", NO_SOCKET)]], "rank:3"),
    "a gpu fault after nccl's error": ([[warn("a", NO_SOCKET)], crashed(3, ECC)], "rank:3"),
    "a segfault before a lost peer": ([srun(5, "Segmentation fault"), [warn("a", RETRIES)]], "rank:5 b"),
    "a kill after a lost peer": ([[warn("a", RETRIES)], srun(5, "Killed")], "rank:5 b"),
}


def alarms(groups):
    return [(each.rule, " ".join(each.subjects)) for each in check_log(*groups).findings if each.is_alarm]


@pytest.mark.parametrize("case", HANGS)
def test_who_is_blamed_for_a_hang(case):
    groups, subjects = HANGS[case]
    assert alarms(groups) == [("nccl-job-hung", subjects)]


@pytest.mark.parametrize("case", FAILURES)
def test_who_is_blamed_for_a_failure(case):
    groups, subjects = FAILURES[case]
    assert ("job-failed", subjects) in alarms(groups)


@pytest.mark.parametrize("later", [srun(5, "Segmentation fault"), traceback("RuntimeError: the engine has stopped")])
def test_a_vague_error_after_a_lost_peer_is_its_result(later):
    assert [rule for rule, _ in alarms([[warn("a", RETRIES)], later])] == ["nccl-init-failure"]


def test_wrong_results_of_nccl_tests_explain_its_exit():
    assert [rule for rule, _ in alarms([benchmark("ab", gpus=1, wrong=2), srun(1, "Exited with exit code 1")])] == [
        "nccl-test-failed"
    ]


@pytest.mark.parametrize(
    ("groups", "words"),
    [
        ([crashed(2, BAD_SHARD), waiting([0, 1])], "shard-0042"),
        ([waiting([1, 0])], "[Rank 1] Watchdog"),
        ([[torch_line(5, STUCK)]], "got stuck"),
        ([signalled(2, 6, 6)], "dump signal"),
        ([[warn("a", RETRIES), warn("b", NO_SOCKET)]], NO_SOCKET),
    ],
)
def test_the_first_error_of_a_hang_or_of_nccl(groups, words):
    assert words in first_error(read_log(text_of(*groups))).text


def queue_pair(local, remote=None, error="110 Connection timed out"):
    ends = f"local GID {local}" + (f", remote GID {remote}" if remote else "")
    return f"Call to ibv_modify_qp failed with {error}, on dev mlx5_5:1, local GID index 3, {ends}"


def after(warning, *before, **start):
    lines = rank_lines("a", channels=1, **start)
    return [[info("a", line) for line in before], lines, [warn("a", warning)]]


def on_infiniband(groups):
    return [[line.replace("/RoCE", "/IB") for line in lines] for lines in groups]


INDEX = "NCCL_IB_GID_INDEX set by environment to 3."
HERE, THERE = "::ffff:198.18.5.10", "::ffff:198.18.0.11"
REFUSED = "socketPollConnect: connect to {}<40001> returned Connection refused, exceeded error retry count"
SOCKETS = "NET/Socket : Using [0]lo:127.0.0.1<0> [1]docker0:172.17.0.1<0>"
# The pattern is a name or a setting that only the right advice has.
ADVICE = {
    "a link-local gid": (after(queue_pair("fe80::1", "fe80::2"), INDEX), "link-local"),
    "a link-local gid on infiniband": (on_infiniband(after(queue_pair("fe80::1", "fe80::2"))), "^(?!.*link-local)"),
    "a link-local gid that has connected": (after(f"{RETRIES} localGid fe80::1 remoteGids fe80::2"), "^(?!.*fe80)"),
    "retries across subnets": (after(f"{RETRIES} localGid {HERE} remoteGids {THERE} hca mlx5_5"), "CROSS_NIC=0"),
    "two families and an index": (after(queue_pair("fd00::1", THERE), INDEX), "IPv6.*NCCL_IB_GID_INDEX"),
    "one ipv6 subnet": (after(queue_pair("fd00::1", "fd00::8000:0:0:2")), "ARP"),
    "two ipv6 subnets": (after(queue_pair("fd00::1", "fd00:0:0:1::2")), "CROSS_NIC=0"),
    "one ipv4 subnet": (after(queue_pair(HERE, "::ffff:198.18.5.200")), "ARP"),
    "rails that may cross": (after(queue_pair(HERE, THERE), "NCCL_CROSS_NIC set by environment to 1."), "CROSS_NIC=0"),
    "an invalid argument": (after(queue_pair(HERE, THERE, "22 Invalid argument"), INDEX), "NCCL_IB_GID_INDEX=3"),
    "no remote gid": (after(queue_pair(HERE), INDEX), "NCCL_IB_GID_INDEX=3"),
    "retries and an index": (after(RETRIES, INDEX), "^(?!.*GID_INDEX=3)"),
    "a job on one host": (after(REFUSED.format("127.0.0.1"), SOCKETS, nodes=1), "^(?!.*IFNAME)"),
    "loopback": (after(REFUSED.format("127.0.0.1"), SOCKETS), r"\blo\b"),
    "loopback in a job of unknown size": (
        [[info("a", SOCKETS), warn("a", REFUSED.format("127.0.0.1"))]],
        r"^(?!.*\blo\b)",
    ),
    "docker's bridge": ([[info("a", SOCKETS), warn("a", REFUSED.format("172.17.0.1"))]], "docker0"),
    "an address of no interface": (after(REFUSED.format("169.254.1.1"), SOCKETS), "firewall"),
}


@pytest.mark.parametrize("case", ADVICE)
def test_the_advice_follows_the_addresses(case):
    groups, pattern = ADVICE[case]
    (finding,) = (each for each in check_log(*groups).findings if each.rule == "nccl-init-failure")
    assert re.search(pattern, finding.fix)


def test_the_messages():
    cases = HANGS | FAILURES | ADVICE
    assert_golden("log-limits.txt", messages({name: check_log(*groups) for name, (groups, _) in cases.items()}))


def notes(count, *pids, kind="setting"):
    lines = {LogMessage(kind, str(number)): Line("job.log", number, "") for number in range(count)}
    return HostMessages(lines, {pid: set(lines) for pid in pids}, {}, {})


@pytest.mark.parametrize(
    ("name", "piece", "is_seen_whole", "is_kept"),
    [
        ("IPCgpu-2", notes(5, "41"), True, False),
        ("IPCgpu-2", notes(6, "41"), True, True),
        ("IPCgpu-2", notes(1, "77"), True, True),
        ("IPCgpu-2", notes(1, "41", "77"), True, True),
        ("41", notes(3, "9"), False, False),
        ("41", notes(4, "9"), False, True),
        ("41", notes(1, "9", kind="connect"), False, True),
        ("login", notes(1, "41"), False, False),
        ("login", notes(1, "41"), True, True),
        ("cpx-2", notes(3, "41"), True, False),
        ("cpx-2", notes(4, "41"), True, True),
        ("node", notes(1, "41"), True, False),
        ("f3a9c1e7b2d4", notes(1, "51"), True, True),
    ],
)
def test_a_name_is_a_torn_piece_only_if_it_says_little_and_has_a_hosts_pids(name, piece, is_seen_whole, is_kept):
    hosts = {"gpu-2": notes(10, "41", "42"), "node-3": notes(10, "51"), name: piece}
    assert (name in without_torn_names(hosts, [name] if is_seen_whole else [])) == is_kept


@pytest.mark.parametrize(("name", "is_kept"), [("3a9c1e7b2d4f", False), ("3a9c1e7b2df", True)])
def test_digits_glued_to_a_name_are_told_only_from_a_containers_id(name, is_kept):
    hosts = {name: notes(10, "41"), f"7{name}": notes(1, "41")}
    assert (f"7{name}" in without_torn_names(hosts, hosts)) == is_kept
