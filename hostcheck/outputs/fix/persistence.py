"""Makes a plan persistent, with files that are read at boot and a unit that repeats the other steps."""

import time
import zlib
from collections.abc import Iterator, Sequence

from hostcheck.fixing.plan import Planned, in_order
from hostcheck.fixing.planned_host import PlannedHost
from hostcheck.outputs.fix.functions import FUNCTIONS
from hostcheck.outputs.fix.script import ROOT, script
from hostcheck.outputs.fix.shell import BOOT_SCRIPTS, ScriptWriter, comment
from hostcheck.rules.steps import RELOAD_UNITS, Stage, Step, change, set_line, write_file

UNIT = "hostcheck-boot-settings.service"
_SYSCTLS = "/etc/sysctl.d/99-zz-hostcheck.conf"  # after 99-sysctl.conf, which is /etc/sysctl.conf
_MODULES = "/etc/modules-load.d/hostcheck.conf"
_UNIT_TEXT = f"""\
[Unit]
Description=Settings of NICs and PCIe switches that are lost at boot
ConditionPathExistsGlob={BOOT_SCRIPTS}/*.sh
# A network manager would undo what is set before it has finished.
Wants=network-online.target
After=network-online.target openibd.service
Before=slurmd.service kubelet.service hostcheck.service hostcheck-serve.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh -c 'failed=0; for script in {BOOT_SCRIPTS}/*.sh; do sh "$$script" || failed=1; done; exit $$failed'
TimeoutStartSec=10min

[Install]
WantedBy=multi-user.target
"""
_WAIT_FOR = """\
waited=0
wait_for() {
    until [ -e "$ROOT$1" ]; do
        [ "$waited" -lt "$WAIT_SECONDS" ] || { printf '%s has not appeared\\n' "$1" >&2; return 1; }
        sleep 1
        waited=$((waited + 1))
    done
}"""
_WRITE = """\
write() {
    case $1 in /sys/kernel/config/*) mkdir -p "$ROOT${1%/*}" || return ;; esac
    printf '+ write %s to %s\\n' "$2" "$1"
    printf '%s\\n' "$2" >"$ROOT$1"
}"""


def lasting_plan(host: PlannedHost, plan: Sequence[Planned]) -> list[Planned]:
    """Return the steps that make a plan last. They change nothing until the next boot, or the next job."""
    plan = in_order(plan)
    steps = [each._replace(step=step) for each in plan for step in _lasting(each.step)]
    newest = max((planned.plan_number for planned in plan), default=0)
    if repeated := [each for each in plan if each.step.at_boot == "script"]:
        text = _boot_script(repeated)
        printed = time.strftime("%Y%m%d-%H%M%S", time.gmtime(host.time or 0))
        enable = change(Stage.SERVICES, "systemctl", "enable", UNIT, is_lost_at_boot=False)
        rules = ", ".join(dict.fromkeys(each.rule for each in repeated))
        subjects = tuple(dict.fromkeys(name for each in repeated for name in each.subjects))
        steps += [
            Planned(
                step, repeated[0].rule, subjects, what=f"at each boot, repeat the steps of {rules}", plan_number=newest
            )
            for step in (
                write_file(f"{BOOT_SCRIPTS}/{printed}-{zlib.crc32(text.encode()):08x}.sh", text),
                write_file(f"/etc/systemd/system/{UNIT}", _UNIT_TEXT),
                RELOAD_UNITS,
                enable,
            )
        ]
    return in_order(steps)


def render(host: PlannedHost, steps: Sequence[Planned]) -> str:
    note = "It only writes files and enables units. To change the running host too, run the script of `hostcheck fix`."
    closing = "These settings will now be applied at every boot." if steps else ""
    if not steps and host.outcome.status:
        closing = "No setting needs to be made persistent. `hostcheck fix` lists what this host needs."
    return script(host, "Persistent settings", steps, [note], closing)


def _lasting(step: Step) -> Iterator[Step]:
    if step.at_boot == "sysctl.d":
        yield from (set_line(_SYSCTLS, each.partition("=")[0], each) for each in step.argv[2:])
    elif step.at_boot == "modules-load.d":
        yield set_line(_MODULES, step.argv[-1], step.argv[-1])
    elif step.at_boot == "enable":
        yield change(Stage.SERVICES, "systemctl", "enable", step.argv[-1], is_lost_at_boot=False)
    elif step.writes in ("file", "line") or step == RELOAD_UNITS:
        yield step


def _boot_script(steps: Sequence[Planned]) -> str:
    writer = ScriptWriter()
    blocks = list(writer.blocks(steps))
    waits = any(block.waits_for for block in blocks)
    heading = f"#!/bin/sh\n# Run at boot by {UNIT}. If a device fails or is missing, only its steps are skipped."
    variables = [*writer.assignments, *(["WAIT_SECONDS=120", ROOT] if waits else []), "failed=0"]
    functions = [_WRITE if name == "write" else FUNCTIONS[name].text for name in writer.functions]
    if waits:
        functions.append(_WAIT_FOR)
    paragraphs = [heading, "\n".join(variables), "\n".join(functions)]
    for block in blocks:
        first, *others = [*(f"wait_for {path}" for path in block.waits_for), *block.commands]
        chain = [first, *(f"    {command}" for command in others)]
        if block.ends_pause:
            chain.append("    paused=''")
        lines = [*(f"{line} &&" for line in chain[:-1]), f"{chain[-1]} || failed=1"]
        if block.ends_pause:
            lines.append("restore_pause")
        paragraphs.append("\n".join([*comment(block.title), *block.looped(lines)]))
    return "\n\n".join([*paragraphs, 'exit "$failed"\n'])
