from tests.lab.guest import GPU0, RAIL0, findings


def test_a_gpu_on_its_nics_switch_is_pix(guest):
    guest.add_gpu()
    report = guest.report()
    assert [(gpu["bdf"], gpu["nic"], gpu["path"]) for gpu in report["gpus"]] == [(GPU0, RAIL0.name, "PIX")]
    assert not findings(report, "gpu-nic-root-mismatch")
