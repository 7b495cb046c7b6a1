import math
from itertools import accumulate, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumon.accounting.energy import Energy, total_energy
from gpumon.library.window import Sample, Window
from gpumon.model.catalogue import GPU
from gpumon.model.gpus import gpu_id
from gpumon.model.points import Point

NAN = math.nan
TAGS = (("gpu", "0"), ("uuid", "GPU-a"))


def summary(now, *samples, start=0):
    window = Window(start, max_gap=30)
    for sample in samples:
        window.add(sample)
    return window.summary(now, samples[-1])


def stats(now, readings, start=0):
    samples = [Sample(at, at, (), {} if x is None else {"x": x}) for at, x in readings.items()]
    return summary(now, *samples, start=start).stats["x"]


def gpu(at, watts=None, joules=None, up=1):
    fields = {"up": up, "power_watts": watts, "energy_joules": joules}
    known = {name: value for name, value in fields.items() if value is not None}
    return Sample(at, at, [Point(GPU, TAGS, known, 0)], {})


@pytest.mark.parametrize(
    ("readings", "expected"),
    [
        ({1: 10, 3: 30}, (20, 10, 30, 30)),
        ({1: 10, 3: 30, 4: NAN}, (50 / 3, 10, 30, 30)),
        ({1: 10, 3: 30, 4: None}, (50 / 3, 10, 30, 30)),
        ({1: 10, 2: NAN, 3: 30}, (50 / 3, 10, 30, 30)),
        ({1: None, 2: 10, 3: 30}, (20, 10, 30, 30)),
        ({1: NAN}, (NAN,) * 4),
        ({-1: 7}, (7, 7, 7, 7)),
        ({-1: 7, 2: 9}, (9, 9, 9, 9)),
    ],
)
def test_means_are_weighted_by_time(readings, expected):
    assert stats(4, readings) == pytest.approx(expected, nan_ok=True)


def test_a_long_mean_is_not_truncated():
    readings = {at: 0 if at <= 100 else 100 for at in range(1, 1001)}
    assert stats(1000.5, readings, start=0.5)[0] == pytest.approx(90)


@given(st.lists(st.tuples(st.floats(0.01, 20), st.floats(1, 700)), min_size=1, max_size=20))
def test_energy_from_power_is_its_mean_times_the_duration(steps):
    readings = dict(zip(accumulate(s for s, _ in steps), (w for _, w in steps), strict=True))
    end = max(readings) + 1
    corners = [(0, steps[0][1]), *readings.items(), (end, steps[-1][1])]
    area = sum((t1 - t0) * (w0 + w1) / 2 for (t0, w0), (t1, w1) in pairwise(corners))
    assert stats(end, readings)[0] == pytest.approx(area / end)
    energy = summary(end, *(gpu(at, watts) for at, watts in readings.items())).energy[gpu_id(TAGS)]
    assert energy == (pytest.approx(area), True, False, False)


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        ([gpu(1, 100, 5000), gpu(3, 100, 5220)], Energy(420, False, False, False)),
        ([gpu(1, 65, 0), gpu(3, 65, 74)], Energy(204, False, True, False)),
        ([gpu(1, 100, 5000), gpu(3, 100, 5000)], Energy(400, True, False, False)),
        ([gpu(1, 100, 5000), gpu(2, 100, 5100), gpu(3, 100, 3)], Energy(400, True, False, False)),
        ([gpu(1, None, 0), gpu(3, None, 200)], Energy(400, False, False, False)),
        ([gpu(-1, 100, 5000)], Energy(400, True, False, False)),
        ([gpu(1, 100, 0), gpu(2, 100, 100), gpu(3, up=0)], Energy(200, False, False, True)),
        ([gpu(1, up=0), gpu(2, 100, 0), gpu(3, 100, 100)], Energy(200, False, False, True)),
        ([gpu(1, 100, 0), gpu(2, up=0), gpu(3, 100, 200)], Energy(400, False, False, False)),
        ([gpu(1), gpu(3)], Energy(None, False, False, True)),
    ],
    ids=[
        "counter",
        "disagreement",
        "stuck counter",
        "counter reset",
        "no power",
        "shorter than an interval",
        "lost",
        "lost at first",
        "lost for a moment",
        "neither",
    ],
)
def test_energy_says_how_it_was_found(samples, expected):
    assert summary(4, *samples).energy[gpu_id(TAGS)] == expected


def test_a_gpu_keeps_its_energy_under_a_new_index_and_gets_none_from_before_it_came():
    def sample(at, *gpus):
        fields = {"up": 1, "power_watts": 100}
        tags = [(("gpu", str(index)), ("uuid", uuid)) for index, uuid in enumerate(gpus)]
        return Sample(at, at, [Point(GPU, each, fields, 0) for each in tags], {})

    energy = summary(4, sample(1, "a"), sample(2, "b", "a"), sample(3, "b", "a")).energy
    assert {gpu.uuid: (each.joules, each.partial) for gpu, each in energy.items()} == {
        "a": (400, False),
        "b": (200, True),
    }


def test_a_total_with_an_unknown_part_is_partial():
    assert total_energy([Energy(5, partial=False), Energy()]) == Energy(5, partial=True)
    assert total_energy([Energy()]).joules is None
