"""The verdict file, which the schedulers' hooks in deploy/ read. It has four lines:

good|fault|unknown UNIX_TIME BOOT_ID
why, in ASCII
what a good verdict has proven
what the node needs to return, after a fault
"""

from hostcheck.collectors.machine.system import Clock
from hostcheck.outputs.report.folding import fold_findings
from hostcheck.outputs.terminal import printable
from hostcheck.state.verdict import Verdict


def explain(verdict: Verdict) -> str:
    """Return the reason for a verdict in one line, which names the first fault."""
    faults = fold_findings(verdict.faults)
    return verdict.why + (f"{faults[0].rule}: {faults[0].summary}" if faults else "")


def render(verdict: Verdict, clock: Clock) -> str:
    heading = f"{verdict.state} {clock.now or 0:.0f} {clock.boot_id.assuming('unknown')}"
    lines = (heading, explain(verdict), " ".join(verdict.proven), " ".join(verdict.needs))
    return "".join(f"{printable(line)}\n" for line in lines).encode("ascii", "replace").decode()
