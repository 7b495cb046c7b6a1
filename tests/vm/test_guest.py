"""The guest is closed to the outside, which every other test here relies on."""


def test_a_guest_has_no_route_but_to_the_other_guest(guest):
    assert [route["dst"] for route in guest.json("ip -json route")] == ["192.0.2.0/24"]
