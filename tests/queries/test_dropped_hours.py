"""A full spool drops raw points and keeps the roll-ups. The bill must not get smaller."""

import pytest

from gpumon.model.catalogue import AGENT, GPU, PROCESS
from gpumon.model.periods import Period
from gpumon.model.points import Point
from tests.queries.test_rollups import answer, daemon
from tests.stores import Store, at


@pytest.fixture(params=["history", "influx"])
def store(request, tmp_path):
    return Store(tmp_path, request.getfixturevalue("influx") if request.param == "influx" else None)


def hours(store, start, end):
    return answer(store, Period(at(start), at(end)))["total"]["gpu_hours"]


@pytest.mark.parametrize("runs", [[(3900, 6900)], [(3900, 5000), (5400, 6900)]])
@pytest.mark.parametrize("period", [(0, 10_800), (0, 7000), (3700, 7000)])
def test_an_hour_that_lost_its_first_raw_points_is_billed_whole(store, tmp_path, runs, period):
    points = [point for run in runs for point in daemon(*run)]
    points.append(Point(AGENT, (), {"dropped_points": 99}, at(6800)))
    (whole := Store(tmp_path / "whole")).write(points)
    store.write(p for p in points if p.measurement not in (GPU, PROCESS) or p.time_ns > at(5800))
    assert hours(store, *period) == pytest.approx(hours(whole, *period))
