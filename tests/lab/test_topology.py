import re

from tests.lab.guest import GPU0, GPU1, RAIL0, RAIL1, findings

DEVICES = "/sys/bus/pci/devices"


def paths(report):
    return [(gpu["bdf"], gpu["numa_node"], gpu["nic"], gpu["path"]) for gpu in report["gpus"]]


def test_the_tree_nodes_and_links_agree_with_lspci(guest):
    guest.add_gpu(GPU0)
    guest.add_gpu(GPU1)
    tree = guest.facts("pci")["pci"]
    chains = [line.split()[0].split("/") for line in guest.run("lspci -PP").out.splitlines()]
    assert {bdf[5:]: [bridge[5:] for bridge in each["bridges"]] for bdf, each in tree.items()} == {
        chain[-1]: chain[:-1] for chain in chains
    }
    texts = {text.split()[0]: text for text in guest.run("lspci -Dnvv").out.strip().split("\n\n")}
    ends = [GPU0, GPU1, RAIL0.bdf, RAIL1.bdf]
    for bdf in {*ends, *(bridge for end in ends for bridge in tree[end]["bridges"])}:
        device, text = tree[bdf], texts[bdf]
        assert text.startswith(f"{bdf} {device['class_id']:04x}: {device['vendor']:04x}:{device['device']:04x}")
        assert re.search(rf"DevCtl:.*\n.*\n\s+MaxPayload {device['config']['max_payload']} bytes", text)
        for field, label in (("link", "LnkSta"), ("max_link", "LnkCap")):
            if figures := re.search(rf"{label}:.*Speed ([\d.]+)GT/s.*?Width x(\d+)", text):
                assert device[field] == {"speed": float(figures[1]), "width": int(figures[2])}
            else:
                assert device[field] == {"unknown": "the port reports no link figures"}
    for bdf in ends:
        assert f"NUMA node: {tree[bdf]['numa_node']}\n" in texts[bdf]
        assert f"Kernel driver in use: {tree[bdf]['driver']}" in texts[bdf]


def test_numa_nodes_agree_with_numactl(guest):
    nodes, text = guest.facts("numa")["numa"], guest.run("numactl --hardware").out
    assert f"available: {len(nodes)} nodes" in text
    for number, node in nodes.items():
        assert f"node {number} cpus: {' '.join(map(str, node['cpus']))}\n" in text
        assert f"node {number} size: {node['memory_bytes'] >> 20} MB\n" in text


def test_a_gpu_is_pix_to_the_nic_on_its_switch_and_sys_to_the_other_sockets(guest):
    guest.add_gpu()
    report = guest.report()
    assert paths(report) == [(GPU0, 0, RAIL0.name, "PIX")]
    assert not findings(report, "gpu-nic-root-mismatch")

    guest.configure(f'nics.other = ["{RAIL0.name}"]')
    guest.run("rm /var/lib/hostcheck/state.json")
    report = guest.report()
    assert paths(report) == [(GPU0, 0, RAIL1.name, "SYS")]
    (finding,) = findings(report, "gpu-nic-root-mismatch")
    assert finding["severity"] == "info" and GPU0 in finding["subjects"]  # a guest can move no card


def test_a_pinned_command_lands_on_its_gpus_node(guest):
    guest.add_gpu(GPU0)
    guest.add_gpu(GPU1)
    for variables, rank, bdf in (("", 1, GPU1), ("CUDA_VISIBLE_DEVICES=1,0", 1, GPU0)):
        node = guest.run(f"cat {DEVICES}/{bdf}/numa_node").out.strip()
        ran = guest.run(f"{variables} hostcheck affinity --local-rank {rank} -- numactl --show", user="plain")
        assert not ran.err
        assert re.findall(r"^(?:nodebind|membind): (.*?) *$", ran.out, re.MULTILINE) == [node, node]
