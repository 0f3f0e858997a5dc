"""Switches, frames and modules, as lldpd, the wire, ethtool, mlxlink and a module's memory give them."""

import json
import math
import struct

ROCE_ON_3 = ((3, 3, 4791),)  # selector, priority, number
WARNINGS = {"temperature": (0, 70), "sent": (0.4, 3.2), "received": (0.25, 3.2)}  # Celsius and mW
ALARMS = {"temperature": (-10, 80), "sent": (0.2, 5), "received": (0.1, 5)}


def dcbx(pfc, apps=(), willing=False):
    """By subtype, the TLVs' bytes."""
    tlvs = {} if pfc is None else {11: bytes([8 | 0x80 * willing, sum(1 << priority for priority in pfc)])}
    table = b"".join(struct.pack(">BH", priority << 5 | selector, number) for selector, priority, number in apps)
    return tlvs | ({12: b"\0" + table} if apps else {})


def lldp_text(netdev, name, port="swp1", pfc=(3,), frame=9216, apps=(), willing=False, bridge=True):
    lines = ["via=LLDP", f"chassis.name={name}", f"chassis.Bridge.enabled={'on' if bridge else 'off'}"]
    lines += ["chassis.Router.enabled=off", f"port.ifname={port}", *[f"port.mfs={frame}"] * (frame is not None)]
    for subtype, data in dcbx(pfc, apps, willing).items():
        fields = (".oui=00,80,C2", f".subtype={subtype}", f".len={len(data)}", f"={data.hex(',').upper()}")
        lines += [f"unknown-tlvs.unknown-tlv{field}" for field in fields]
    return "".join(f"lldp.{netdev}.{line}\n" for line in lines)


def with_switches(server, odd=None, **every):
    """Each rail's leaf tells these settings; that of rail1 also those in `odd`."""
    server.files["/commands/lldpctl_-f_keyvalue"] = "".join(
        lldp_text(nic.netdev, nic.switch, **every | (odd or {} if nic.netdev == "rail1" else {})) for nic in server.nics
    )
    return server


def tlv(kind, value):
    return struct.pack(">H", kind << 9 | len(value)) + value


def frame(name="leaf-0", port="swp1", pfc=(3,), size=9216, apps=(), willing=False, bridge=True, seconds=120, more=b""):
    chassis = bytes.fromhex("00005e005301")
    parts = [bytes.fromhex("0180c200000e"), chassis, b"\x88\xcc", tlv(1, b"\4" + chassis)]
    parts += [tlv(2, b"\5" + port.encode()), tlv(3, struct.pack(">H", seconds)), tlv(5, name.encode())]
    parts += [tlv(6, b"Example OS 5.9"), tlv(7, struct.pack(">HH", 0x94, 0x04 if bridge else 0x80))]
    parts += [tlv(127, b"\x00\x12\x0f\x04" + struct.pack(">H", size))]
    parts += [tlv(127, b"\x00\x80\xc2" + bytes([kind]) + data) for kind, data in dcbx(pfc, apps, willing).items()]
    return b"".join([*parts, more, tlv(0, b"")])


def _light(milliwatts):
    return f"{milliwatts:.4f} mW / {10 * math.log10(milliwatts) if milliwatts else -math.inf:.2f} dBm"


def _heat(celsius):
    return f"{celsius:.2f} degrees C / {celsius * 1.8 + 32:.2f} degrees F"


def module_text(received=(1.9, 1.8, 2.0, 1.7), sent=(1.5,) * 4, celsius=55, channels=8):
    """`ethtool -m`, of CMIS or, with four channels, of SFF-8636."""
    rows = [("Identifier", "0x19 (OSFP 8X Pluggable Transceiver)" if channels == 8 else "0x11 (QSFP28)")]
    rows += [("Vendor PN", "EX-400G-DR4"), ("Vendor SN", "SN 2301X0042"), ("Module temperature", _heat(celsius))]
    for name, levels in (("Transmit avg optical power", sent), ("Rcvr signal avg optical power", received)):
        rows += [(f"{name} (Channel {at})", _light(x)) for at, x in enumerate([*levels, *[0] * 8][:channels], 1)]
    rows += [("Module temperature high alarm", "Off"), ("Laser rx power low warning  (Channel 1)", "Off")]
    names = {"sent": "Laser output power", "temperature": "Module temperature", "received": "Laser rx power"}
    for key, name in names.items():
        for kind, (low, high) in (("alarm", ALARMS[key]), ("warning", WARNINGS[key])):
            show = _heat if key == "temperature" else _light
            rows += [(f"{name} high {kind} threshold", show(high)), (f"{name} low {kind} threshold", show(low))]
    return "".join(f"\t{name:41} : {value}\n" for name, value in rows)


def module_memory(received=(1.9, 1.8, 2.0, 1.7), sent=(1.5,) * 4, celsius=55, channels=8):
    """The same module's pages, by number."""
    pages = {page: bytearray(256) for page in (0, 1, 2, 3, 0x11)}

    def put(page, offset, form, numbers, scale):
        struct.pack_into(f">{len(numbers)}{form}", pages[page], offset, *(round(x * scale) for x in numbers))

    def limits(key):
        return [*ALARMS[key][::-1], *WARNINGS[key][::-1]]

    is_cmis = channels == 8
    pages[0][0], part, serial = (0x19, 148, 166) if is_cmis else (0x11, 168, 196)
    pages[0][part : part + 16], pages[0][serial : serial + 16] = b"EX-400G-DR4".ljust(16), b"SN 2301X0042".ljust(16)
    put(0, 14 if is_cmis else 22, "h", [celsius], 256)
    put(*((0x11, 186) if is_cmis else (0, 34)), "H", received, 10_000)
    put(*((0x11, 154) if is_cmis else (0, 50)), "H", sent, 10_000)
    put(2 if is_cmis else 3, 128, "h", limits("temperature"), 256)
    put(*((2, 192) if is_cmis else (3, 176)), "H", limits("received"), 10_000)
    put(*((2, 176) if is_cmis else (3, 192)), "H", limits("sent"), 10_000)
    return pages


def mlxlink_sections(ratio="5E-10", errors=None, minutes=1440.0, received="3.1,2.9,3,3", celsius=61, down=None):
    sections = {
        "Operational Info": {"State": "Polling" if down else "Active", "Physical state": "LinkUp", "Width": "4x"},
        "Troubleshooting Info": {"Status Opcode": "0", "Recommendation": down or "No issue was observed"},
        "Module Info": {
            "Identifier": "OSFP",
            "Vendor Part Number": "EX-NDR-SR4      ",
            "Vendor Serial Number": "SN 2301X0042    ",
            "Temperature [C]": f"{celsius} [-10..80]",
            "Rx Power Current [dBm]": f"{received} [-9.914..6.999]",
            "Tx Power Current [dBm]": "2.193,1.202,1.708,1.274 [-6.904..6.999]",
        },
        "Physical Counters and BER Info": {
            "Time Since Last Clear [Min]": str(minutes),
            "Effective Physical BER": "15E-255",
            "Raw Physical Errors Per Lane": {"values": list(map(str, errors or [4_320_000] * 4))},
            "Raw Physical BER": ratio,
        },
    }
    if down:
        sections["Physical Counters and BER Info"] = dict.fromkeys(sections["Physical Counters and BER Info"], "N/A")
    return sections


def mlxlink_json(**link):
    document = {"result": {"output": mlxlink_sections(**link)}, "status": {"code": 0, "message": "success"}}
    return json.dumps(document, indent=3, sort_keys=True, separators=(",", " : ")) + "\n"


def mlxlink_text(**link):
    lines = []
    for title, fields in mlxlink_sections(**link).items():
        lines += ["", title, "-" * len(title)]
        lines += [f"{name:32}: {','.join(x['values']) if isinstance(x, dict) else x}" for name, x in fields.items()]
    return "\n".join(lines) + "\n"


def with_modules(server, odd=None, **every):
    for nic in server.nics:
        own = every | (odd or {} if nic.netdev == "rail1" else {})
        if nic.link_layer == "Ethernet":
            server.files[f"/commands/ethtool_-m_{nic.netdev}"] = module_text(**own)
        else:
            server.files[f"/commands/mlxlink_-d_{nic.name}_-m_-c_--json"] = mlxlink_json(**own)
    return server
