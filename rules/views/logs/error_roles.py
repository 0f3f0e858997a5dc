"""Separates errors that can cause a failure from errors that only follow another one."""

import re
import signal
from typing import Literal

from hostcheck.collectors.job_log.log import Error

# own: the process failed by itself. victim: it lost a peer or gave up waiting. nccl: NCCL's own warning says more.
# stop: a scheduler or a person ended it. exit: it ended with no reason given. report: it says that another failed.
Role = Literal["own", "victim", "nccl", "stop", "exit", "report"]

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_STOP = (
    r"CANCELLED AT|Node failure|job killed: walltime|TERM_RUNLIMIT|SignalException"
    r"|KeyboardInterrupt|killed by signal: (?:Terminated|Interrupt)"
)
_REPORT = (
    r"ChildFailedError|CalledProcessError|ProcessRaisedException|^terminate called|Fatal Python error: Aborted"
    r"|[Ss]ee (?:the )?(?:root cause|stack trace) (?:above|for)|EngineDeadError"
    r"|Engine (?:core|process) .*(?:failed|died)|died unexpectedly"
    r"|ActorDiedError|RayActorError|RayTaskError\S*: *(?:$|ray::)|TrainingFailedError"
)
_VICTIM = (
    r"[Cc]onnection (?:closed|reset|refused|was likely closed)|Broken ?[Pp]ipe|EOFError|remote process exited"
    r"|ncclRemoteError|communicator was aborted|[Tt]imed? ?out\b|Timeout(?:Error)?\b|DistStoreError|Rendezvous\w+Error"
    r"|[Ff]ailed to recv|monitoredBarrier|watchdog got stuck|Application timeout|CancelledError|Read error \["
    r"|client socket has|connectFullMesh"
)
# A connection to a data store or a web server is the process's own business, and so are its files and its bugs.
_NOT_OF_A_PEER = (
    r"urllib|requests|botocore|http/|HTTP|huggingface|s3fs|ssl\b|DataLoader|wandb|subprocess|filelock|: '/"
    r"|^(?:Type|Value|Key|Attribute|Assertion|Name|Index|Import)Error"
)
_NCCL = r"NCCL [Ee]rror|nccl[A-Z]\w+Error|NCCL failure"


def role_of(error: Error) -> Role:
    """Return what the error's own words show of its part in the failure."""
    text = error.line.text
    if error.kind == "exit":
        if error.code is None or error.code > 0 or -error.code in (signal.SIGABRT, signal.SIGPIPE):
            return "exit"
        return "stop" if -error.code in _STOP_SIGNALS else "own"
    if re.search(_STOP, text):
        return "stop"
    if error.kind == "mention" or re.search(_REPORT, text):
        return "report"
    if re.search(_VICTIM, text) and not re.search(_NOT_OF_A_PEER, f"{text} {error.frame}"):
        return "victim"
    return "nccl" if re.search(_NCCL, text) else "own"


def is_oom_kill(error: Error) -> bool:
    """Whether this is the report of the out-of-memory killer, which may come long after the kill."""
    return re.search(r"oom[-_]kill|OOMKilled|Out Of Memory$|of memory: Kill", error.line.text) is not None
