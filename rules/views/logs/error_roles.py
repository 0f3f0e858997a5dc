"""Tells an error that can be the cause of a failure from one that only follows another."""

import re
import signal
from typing import Literal

from hostcheck.collectors.job_log.log import Error

# own: the process failed by itself. victim: it lost a peer or gave up waiting. nccl: NCCL's own warning says more.
# stop: a scheduler or a person ended it. exit: it ended with no reason given. report: it says that another failed.
Role = Literal["own", "victim", "nccl", "stop", "exit", "report"]

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_STOP = r"CANCELLED AT|Node failure|SignalException|KeyboardInterrupt|killed by signal: (?:Terminated|Interrupt)"
_REPORT = (
    r"ChildFailedError|CalledProcessError|ProcessRaisedException|^terminate called|Fatal Python error: Aborted"
    r"|[Ss]ee (?:the )?(?:root cause|stack trace) (?:above|for)|EngineDeadError"
    r"|Engine (?:core|process) .*(?:failed|died)|(?:died|exited) unexpectedly"
    r"|ActorDiedError|RayActorError|RayTaskError\S*: *(?:$|ray::)|TrainingFailedError"
)
_VICTIM = (
    r"[Cc]onnection (?:closed|reset|refused|was likely closed)|Broken ?[Pp]ipe|EOFError|remote process exited"
    r"|ncclRemoteError|communicator was aborted|[Tt]imed? ?out\b|Timeout(?:Error)?\b|DistStoreError|Rendezvous\w+Error"
    r"|[Ff]ailed to recv|monitoredBarrier|watchdog got stuck|Application timeout|CancelledError|Read error \["
    r"|client socket has|connectFullMesh"
)
# A connection to a data store or a web server is the process's own business, and so is its data loader.
_NOT_OF_A_PEER = r"urllib|requests|botocore|http|HTTP|huggingface|s3fs|ssl\b|DataLoader|wandb|subprocess|filelock"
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
