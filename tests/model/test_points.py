from gpumon.model.catalogue import GPU, SUMS
from gpumon.model.points import Point, without_names


def test_a_name_is_removed_from_the_tags_and_the_fields():
    point = Point(GPU, (("gpu", "0"), ("model", "A")), {"up": 1, "health": 0}, 5)
    assert without_names([point], {"model", "health"}) == [
        Point(GPU, (("gpu", "0"),), {"up": 1}, 5)
    ]


def test_a_point_with_no_field_left_is_left_out():
    assert without_names([Point(SUMS, (), {"sums_opened": 1}, 5)], {"sums_opened"}) == []
