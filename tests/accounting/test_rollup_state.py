from gpumon.accounting.rollup_state import RollupStage
from gpumon.model.catalogue import GPU, GPU_SUMS, PROCESS, PROCESS_SUMS, SUMS, USER_SUMS
from gpumon.model.points import Point
from gpumon.sampling.pipeline import Sample
from gpumon.sampling.schedule import Depth
from tests.support import wait_for
from tests.ticks import of, tick_at


def process(stage, second, depth=Depth.FULL, **amounts):
    """Returns the roll-ups that are due after a tick with these amounts."""
    tick = tick_at(second, depth)
    points = [Point(GPU, (), {"power_watts": 100.0}, tick.time_ns)]
    points += [Point(PROCESS, (("user", "a"),), amounts, tick.time_ns)] if amounts else []
    return stage.process(Sample(tick, points)).past


def test_a_crash_leaves_the_open_hours_rollups_to_the_next_start(tmp_path):
    crashed = RollupStage(tmp_path, "a")
    for second in (100, 200):
        process(crashed, second, held_seconds=3600.0)
    wait_for(lambda: any("7200" in path.read_text() for path in tmp_path.rglob("a.json")))
    crashed.close()  # without `finish`
    again = RollupStage(tmp_path, "a")
    found = process(again, 300)
    assert [point.measurement for point in found] == [GPU_SUMS, PROCESS_SUMS, USER_SUMS, SUMS, SUMS]
    assert found[1].fields["held_seconds"] == 7200
    assert found[3].fields["sums_whole"] == 0
    again.finish()
    again.close()
    after_a_clean_stop = RollupStage(tmp_path, "a")
    assert len(process(after_a_clean_stop, 400)) == 1
    after_a_clean_stop.close()


def test_ticks_after_the_last_full_sample_are_in_the_last_rollup():
    stage = RollupStage()
    process(stage, 0)
    for second in (1, 2):
        process(stage, second, Depth.READINGS)
    (rollup,) = of(GPU_SUMS, stage.finish())
    assert rollup.fields["power_watts_count"] == 3
