"""Health problems have codes. Data of release 0.2 has only their words."""

import pytest

from gpumon.model.states import health_codes

OFF_THE_BUS = "Xid 79, the GPU has fallen off the bus: reboot the machine"
LOST = "the driver has lost it: reset the GPU, or reboot the machine"


@pytest.mark.parametrize(
    ("fields", "codes"),
    [
        ({"health": 0, "health_reason": "ok"}, []),
        (
            {"health": 2, "health_reason": "any words", "health_codes": "xid 48,heat"},
            ["xid 48", "heat"],
        ),
        ({"health": 2, "health_reason": f"{OFF_THE_BUS}; {LOST}"}, ["xid 79", "down"]),
        ({"health": 1, "health_reason": "thermal throttling: check the cooling"}, ["heat"]),
        ({"health": 2, "health_reason": "row remapping failed: replace the board"}, ["other"]),
    ],
)
def test_codes_come_from_their_field_or_from_the_old_words(fields, codes):
    assert health_codes(fields) == codes
