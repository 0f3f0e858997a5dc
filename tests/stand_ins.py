"""Runs a printed script against a built server, with stand-ins for the tools that refuse what the real ones refuse.

The script finds no other tool on its PATH, and its files are below a temporary folder.
"""

import json
import os
import re
import shutil
import struct
import subprocess
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from tests.platforms import nicctl_card

HARMLESS = ("awk", "cat", "chmod", "cmp", "cp", "find", "mkdir", "mktemp", "mv", "readlink", "rm", "sync")
TOOLS = ("dcb", "ethtool", "ip", "mlnx_qos", "modprobe", "nicctl", "nvidia-smi", "rdma", "setpci", "sysctl")
TOOLS += ("sleep", "systemctl", "uname")
STAND_IN = """#!/bin/sh
IFS=$(printf '\\037')
printf '%s\\n' "${0##*/}$IFS$*" >/dev/fd/$ASKS
IFS=' ' read -r status output </dev/fd/$ANSWERS
printf %b "$output"
exit "$status"
"""
ONLY_LOOKS = r"(uname|rdma|sleep) .*|mlnx_qos -i \S+|ethtool -a .*|dcb .*show dev .*|setpci [^=]*"
DSCP, UDP = 5, 3  # selectors of DCB's table
LARGEST_MTU = 9978


class Refused(Exception):
    pass


class Applied(NamedTuple):
    status: int
    output: str
    changes: list  # the commands that were run, but for those that only look


def expect(condition, why="Invalid argument"):
    if not condition:
        raise Refused(why)


class Machine:
    """Changes `server` as the scripts that it runs would change a real one."""

    def __init__(self, server, folder, without=()):
        self.server, self.root, self.path = server, folder / "root", folder / "bin"
        self.enabled, self.drop_ins, self.cards = set(), {}, {}
        self.ets, self.failing, self.ignored = {}, (), ()  # the last two: beginnings of commands
        self.path.mkdir(parents=True)
        for tool in HARMLESS:
            (self.path / tool).symlink_to(shutil.which(tool))
        (folder / "stand-in").write_text(STAND_IN)
        (folder / "stand-in").chmod(0o755)
        for tool in set(TOOLS) - set(without):
            (self.path / tool).symlink_to(folder / "stand-in")

    def run(self, script, *arguments):
        self._lay_out_files(script)
        (asks, asking), (answered, answers) = os.pipe(), os.pipe()
        variables = {"PATH": self.path, "HOSTCHECK_ROOT": self.root, "ASKS": str(asking), "ANSWERS": str(answered)}
        changes, log = [], self.path.parent / "log"
        with log.open("w") as output, open(asks) as requests, open(answers, "w", buffering=1) as replies:
            command = ["/bin/sh", "-c", script, "plan", *arguments]
            shell = subprocess.Popen(
                command, env=variables, pass_fds=(asking, answered), stdout=output, stderr=output, cwd=self.root
            )
            os.close(asking)
            for request in requests:
                tool, *words = request[:-1].split("\x1f")
                line = " ".join([tool, *words])
                changes += [] if re.fullmatch(ONLY_LOOKS, line) else [line]
                try:
                    expect(not line.startswith(self.failing), "it is broken")
                    printed = None if line.startswith(self.ignored) else getattr(self, tool.replace("-", "_"))(*words)
                    reply = f"0 {printed or ''}"
                except Refused as refusal:
                    reply = f"1 {tool}: {refusal}\n"
                replies.write(reply.replace("\\", "\\\\").replace("\n", "\\n") + "\n")
            os.close(answered)
        status = shell.wait()
        self._take_in_files()
        return Applied(status, log.read_text(), changes)

    def boot(self, files):
        """Does with these files of /etc what systemd would. The server must be as it comes up."""
        self.server.files |= files
        for path, text in sorted(files.items(), key=lambda file: ("boot.d" in file[0], file[0])):
            if path.startswith("/etc/modules-load.d/"):
                [self.modprobe(module) for module in text.split()]
            elif path.startswith("/etc/sysctl.d/"):
                self.sysctl("-w", *text.split())
            elif path.startswith("/etc/hostcheck/boot.d/"):
                ran = self.run(text)
                assert ran.status == 0, ran.output
        self.systemctl("daemon-reload")
        if self._pid_of("slurmd"):
            self.systemctl("restart", "slurmd")

    def files_of_etc(self):
        return {
            f"/{file.relative_to(self.root)}": file.read_text() for file in self.root.glob("etc/**/*") if file.is_file()
        }

    def _lay_out_files(self, script):
        """Only /etc, open files, and the parts of /sys that a script may write to: all of it would be slow."""
        shutil.rmtree(self.root, ignore_errors=True)
        self.root.mkdir()
        tree, self._laid_out = self.server.tree(), {}
        self._answers = {path: content for path, content in tree.files.items() if path.startswith("/queries/")}
        for path, content in tree.files.items():
            shown = re.sub(r"^/sys/devices/.*/(net|infiniband)/", r"/sys/class/\1/", path)
            is_setting = re.search(r"/(ecn|tc|cc)/", shown) and "/sys/" in script
            if shown.startswith("/etc/") or is_setting or re.fullmatch(r"/sys/class/net/[^/]*/mtu", shown):
                self._laid_out[shown] = path, content
                Path(f"{self.root}{shown}").parent.mkdir(parents=True, exist_ok=True)
                Path(f"{self.root}{shown}").write_bytes(content)
        for path, target in tree.links.items():
            if "/fd/" in path and target.startswith("/dev/"):
                Path(f"{self.root}{path}").parent.mkdir(parents=True, exist_ok=True)
                Path(f"{self.root}{path}").symlink_to(target)

    def _take_in_files(self):
        self.server.files |= self.files_of_etc()
        for file in filter(Path.is_file, self.root.glob("sys/**/*")):
            path, before = self._laid_out[f"/{file.relative_to(self.root)}"]  # sysfs takes no new file
            if (text := file.read_text()) != before.decode():
                number = int(text)
                is_class = path.endswith("traffic_class")
                assert number in (range(-1, 256) if is_class else range(64))
                self.server.files[path] = text if not is_class else f"Global tclass={number}\n" * (number >= 0)

    def _nic(self, netdev):
        nic = next((each for each in self.server.nics if each.netdev == netdev), None)
        expect(nic, "No such device")
        return nic

    def _state(self, query, netdev, **changes):
        path = f"/queries/{query}_{self._nic(netdev).netdev}.json"
        stored = self.server.files.get(path, self._answers.get(path))
        expect(stored, "Operation not supported")
        self.server.files[path] = json.dumps(state := json.loads(stored) | changes)
        return state

    def _set_pfc(self, netdev, priorities):
        driver, state = self._nic(netdev).pci.driver, self._state("dcb", netdev)
        expect(driver != "bnxt_en" or (netdev in self.ets and not state["firmware_managed"]))
        self._state("dcb", netdev, pfc=priorities, buffers=[156096 if p in priorities else 20016 for p in range(8)])

    def _map(self, netdev, selector, key, priority):
        driver, state = self._nic(netdev).pci.driver, self._state("dcb", netdev)
        expect(priority < 8 and (selector == UDP or key < 64))
        expect(not state["firmware_managed"] if driver == "bnxt_en" else selector == DSCP)
        others = [app for app in state["apps"] if (app[0], app[2]) != (selector, key)]
        self._state("dcb", netdev, apps=[*others, [selector, priority, key]])

    def _pid_of(self, name):
        return next((path.split("/")[2] for path, text in self.server.files.items() if text == f"{name}\n"), None)

    def uname(self, option):
        return f"{self.server.hostname}\n"

    def sleep(self, seconds):
        pass

    def rdma(self, *words):
        expect(words == ("resource", "show", "qp"))
        kernels = [
            f"link {nic.name}/1 lqpn 1 type GSI state RTS sq-psn 0 comm [ib_core] \n" for nic in self.server.nics
        ]
        line = "link {ifname}/1 lqpn 70 rqpn 71 type {type} state {state} pdn 2 pid {pid} comm python3 \n"
        return "".join(kernels + [line.format_map(each) for each in self.server.queue_pairs])

    def mlnx_qos(self, flag, netdev, option=None, value=None):
        expect(flag == "-i" and self._nic(netdev).pci.driver == "mlx5_core")
        apps = self._state("dcb", netdev)["apps"]
        if option is None:
            return
        if option == "--trust":
            expect(value in ("dscp", "pcp"))
            table = apps or [[DSCP, dscp >> 3, dscp] for dscp in range(64)]
            self._state("dcb", netdev, apps=table if value == "dscp" else [])
        elif option == "--dscp2prio":
            action, dscp, priority = value.split(",")
            expect(action == "set")
            self._map(netdev, DSCP, int(dscp), int(priority))
        else:
            expect(option == "--pfc" and re.fullmatch(r"[01](,[01]){7}", value), "pfc list must have 8 items")
            self._set_pfc(netdev, [priority for priority in range(8) if value[2 * priority] == "1"])

    def dcb(self, *words):
        return self._show_dcb(*words[-4:]) if "show" in words else self._set_dcb(*words)

    def _show_dcb(self, kind, verb, dev, netdev):
        """In the form of iproute2's manual pages."""
        state = self._state("dcb", netdev)
        if kind == "pfc":
            states = (f"{priority}:{'on' if priority in state['pfc'] else 'off'}" for priority in range(8))
            return f"pfc-cap 8 macsec-bypass off delay 7\nprio-pfc {' '.join(states)}\n"
        if kind == "ets":
            tables = {
                name: [f"{key}:{value}" for key, value in table.items()]
                for name, table in self.ets.get(netdev, {}).items()
            }
        else:
            tables = {"dscp-prio": [], "dgram-port-prio": []}
            for selector, priority, key in state["apps"]:
                tables["dscp-prio" if selector == DSCP else "dgram-port-prio"].append(f"{key}:{priority}")
        return "".join(f"{name} {' '.join(entries)}\n" for name, entries in tables.items() if entries)

    def _set_dcb(self, kind, verb, dev, netdev, key, *values):
        expect(dev == "dev" and self._state("dcb", netdev))
        if (kind, verb) == ("ets", "set"):
            expect(not self._state("dcb", netdev)["firmware_managed"])
            tables = self.ets[netdev] = {}
            for word in (key, *values):
                index, is_entry, value = word.partition(":")
                if not is_entry:
                    table = tables[word] = {}
                else:
                    table.update(dict.fromkeys("01234567" if index == "all" else index, value))
        elif (kind, verb, key) == ("pfc", "set", "prio-pfc"):
            expect(values[0] == "all:off" and all(re.fullmatch("[0-7]:on", each) for each in values[1:]))
            self._set_pfc(netdev, [int(each[0]) for each in values[1:]])
        else:
            expect((kind, verb) == ("app", "replace") and key in ("dscp-prio", "dgram-port-prio"))
            for value in values:
                self._map(netdev, DSCP if key == "dscp-prio" else UDP, *map(int, value.split(":")))

    def ethtool(self, flag, netdev, *words):
        if flag == "-a":
            rx, tx = ("on" if self._state("ethtool_pause", netdev)[way] else "off" for way in ("rx", "tx"))
            return f"Pause parameters for {netdev}:\nAutonegotiate:\toff\nRX:\t\t{rx}\nTX:\t\t{tx}\n"
        expect(flag == "-A" and re.fullmatch("rx (on|off) tx (on|off)", " ".join(words)))
        self._state("ethtool_pause", netdev, rx=int(words[1] == "on"), tx=int(words[3] == "on"))
        if (driver := self._nic(netdev).pci.driver) == "mlx5_core":
            self._set_pfc(netdev, [])
        elif driver == "ionic":  # Link pause takes the place of PFC.
            self._card(self.server.nics.index(self._nic(netdev)))["pfc"] = 0
        return None

    def _card(self, number):
        if not self.cards:
            for place, text in enumerate(self.server.files["/commands/nicctl_show_qos"].split("NIC  :")[1:]):
                kind, mapped, pfc = re.search(
                    r"(?s)type : (\w+).*(0x\w+) ==> priority : 3.*bitmap : (\w+)", text
                ).groups()
                self.cards[place] = {
                    "kind": kind,
                    "dscp": max(int(mapped, 16).bit_length() - 1, 0),
                    "pfc": int(pfc, 16),
                }
        return self.cards[number]

    def nicctl(self, *words):
        options = {word: value for word, value in pairwise(words) if word.startswith("-")}
        expect(words[0] == "update" and re.fullmatch(r"4242-\d", options.get("-p", "")), "no such port")
        card = self._card(int(options["-p"][-1]))
        if "--classification-type" in options:
            card["kind"] = options["--classification-type"].upper()
        elif "--dscp" in options:
            expect(card["kind"] == "DSCP" and options["--priority"] == "3")
            card["dscp"] = int(options["--dscp"])
        elif "--no-drop" in options:
            bit = 1 << int(options["--priority"])
            card["pfc"] = card["pfc"] & ~bit | bit * (options["--no-drop"] == "enable")
        else:
            expect(options["--pause-type"] == "pfc")
        cards = (nicctl_card(number, self.server.nics[number].port.bdf, **each) for number, each in self.cards.items())
        self.server.files["/commands/nicctl_show_qos"] = "".join(cards)

    def ip(self, kind, verb, netdev, *words):
        expect((kind, verb) == ("link", "set"))
        folder = f"/sys/class/net/{netdev}"
        lowers = [path.rpartition("lower_")[2] for path in self.server.links if path.startswith(f"{folder}/lower_")]
        if words == ("up",):
            self._nic(netdev).state = "ACTIVE"
            return
        expect(words[0] == "mtu" and 68 <= int(words[1]) <= LARGEST_MTU, "mtu greater than device maximum")
        if not lowers:
            self._nic(netdev).mtu = int(words[1])
            return
        for lower in lowers:
            if "vlan" in self.server.files[f"{folder}/uevent"]:
                expect(self._nic(lower).mtu >= int(words[1]), "Numerical result out of range")
            else:
                self._nic(lower).mtu = int(words[1])
        self.server.files[f"{folder}/mtu"] = words[1]

    def setpci(self, flag, bdf, assignment):
        device = next((each for each in self.server.devices if each.bdf == bdf), None)
        expect(flag == "-s" and device and assignment.startswith("ECAP_ACS+0x6.w"))
        if "=" not in assignment:
            return f"{device.acs:04x}\n"
        (device.acs,) = struct.unpack(">H", bytes.fromhex(assignment.partition("=")[2]))
        return None

    def sysctl(self, flag, *assignments):
        expect(flag == "-w")
        for key, _, value in (each.partition("=") for each in assignments):
            path = "/proc/sys/" + (key if "/" in key else key.replace(".", "/"))
            expect(path.replace("arp_announce", "arp_ignore") in self.server.tree().files, f"cannot stat {path}")
            self.server.files[path] = f"{int(value)}\n"

    def modprobe(self, module):
        loaded = {"nvidia_peermem": "/sys/module/nvidia_peermem", "ib_uverbs": "/dev/infiniband"}
        expect(module in loaded, f"Module {module} not found")
        self.server.files.pop(loaded[module], None)

    def nvidia_smi(self, flag, bdf, option, watts):
        expect((flag, option) == ("-i", "--power-limit") and 200 <= float(watts) <= 700, "not a valid power limit")
        path, limit = "/commands/nvidia-smi_-q_-x", rf'(?s)(id="0*{bdf}".*?<current_power_limit>)[\d.]+'
        self.server.files[path], found = re.subn(limit, rf"\g<1>{watts}", self.server.files[path], count=1, flags=re.I)
        expect(found, "No devices were found")

    def systemctl(self, verb, unit=None):
        on_disk = self.files_of_etc() | {
            path: text for path, text in self.server.files.items() if path.startswith("/etc")
        }
        if verb == "daemon-reload":
            self.drop_ins = on_disk
        elif verb == "enable":
            expect(f"/etc/systemd/system/{unit}" in on_disk or unit == "nvidia-fabricmanager", "No such unit")
            self.enabled.add(unit)
        elif (verb, unit) == ("restart", "nvidia-fabricmanager"):
            self.server.add_process(950, "nv-fabricmanage")
        else:
            expect(verb == "restart" and (pid := self._pid_of(unit)), "Unit not found")
            texts = [
                text
                for path, text in self.drop_ins.items()
                if path.startswith(f"/etc/systemd/system/{unit}.service.d/")
            ]
            if any(re.search(r"(?m)^\[Service]\nLimitMEMLOCK=infinity$", text) for text in texts):
                self.server.add_process(int(pid), unit)
