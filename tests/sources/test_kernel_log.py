import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumon.config.shared import system_path
from gpumon.sources.kernel_log import KernelEntryKind, KernelLog
from gpumon.sources.pci import pci_address
from tests.standin.machine import Machine

XID, SXID = KernelEntryKind.XID, KernelEntryKind.SXID


def entries(*lines):
    machine = Machine(system_path("/"))
    for line in lines:
        machine.log(line)
    log = KernelLog()
    try:
        return [(each.kind, *each[3:]) for each in log.read()]
    finally:
        log.close()


@pytest.mark.parametrize(
    ("line", "entry"),
    [
        (
            "NVRM: Xid (PCI:0000:9b:00): 119, pid=5, name=a, Timeout",
            (XID, "0000:9b:00", 119, None, False),
        ),
        ("NVRM: Xid (0000:03:00): 14, Channel 00000001", (XID, "0000:03:00", 14, None, False)),
        ("NVRM: Xid (PCI:0000:01:00 GPU-I:05): 94, pid=7", (XID, "0000:01:00", 94, 5, False)),
        (
            "NVRM: Xid (PCI:0018:01:00): 149, NETIR Fatal XC0 i0 Link -1 (0x0",
            (XID, "0018:01:00", 149, None, True),
        ),
        (
            "NVRM: GPU 0000:91:00.0: GPU has fallen off the bus.",
            (XID, "0000:91:00", 79, None, False),
        ),
        (
            r"NVRM: The NVIDIA GPU 0000:18:00.0\x0aNVRM: (PCI ID: 10de:2330) has"
            r"\x0aNVRM: fallen off the bus",
            (XID, "0000:18:00", 79, None, False),
        ),
        (
            "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 6",
            (SXID, "0000:05:00", 20034, None, True),
        ),
        ("nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Data {0x1}", None),
        ("NVRM: GPU at PCI:0000:9b:00: GPU-509665ad", None),
        ('audit: name="NVRM: Xid (PCI:0000:9b:00): 79, x"', None),
    ],
)
def test_each_form_of_line(line, entry):
    assert entries(line) == ([entry] if entry else [])


@given(st.text(st.characters(codec="utf-8", exclude_characters="\n")))
def test_any_text_after_an_xid_leaves_its_number_and_address(text):
    (entry,) = entries(f"NVRM: Xid (PCI:0000:9b:00): 31, name={text}")
    assert entry[:3] == (XID, "0000:9b:00", 31)


def test_three_spellings_of_an_address_are_one():
    spellings = ("00000018:9B:00.0", "0018:9b:00.0", "0018:9b:00")
    assert set(map(pci_address, spellings)) == {"0018:9b:00"}


def test_a_log_that_cannot_be_opened_says_why():
    system_path("/dev/kmsg").unlink()
    log = KernelLog()
    assert (log.problem, log.read()) == ("No such file or directory", [])
