import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumon.model.errors import Failure
from gpumon.sources.nvidia.inventory import ListedGpu, Mig, list_gpus
from gpumon.sources.nvidia.visible import visible_gpus
from tests.support import wait_for

BOARDS = [ListedGpu(0, "GPU-aa11"), ListedGpu(1, "GPU-aa22"), ListedGpu(2, "GPU-bb33")]
SLICED = [
    ListedGpu(0, "GPU-aa11"),
    ListedGpu(1, "GPU-bb22", partitions=(Mig(0, "MIG-cc11", 7), Mig(2, "MIG-cc22", 9))),
    ListedGpu(2, "GPU-dd33", partitions=()),
]


@pytest.mark.parametrize(
    ("value", "indices"),
    [
        (None, [0, 1, 2]),
        ("", []),
        ("-1", []),
        ("NoDevFiles", []),
        ("2,1", [2, 1]),
        ("0,2,-1,1", [0, 2]),
        ("1,3,0", [1]),
        ("0,,1", [0]),
        ("0,0", []),
        ("1gpu2, 2x", [1, 2]),
        ("01", [1]),
        ("9" * 5000, []),
        ("GPU-bb33,GPU-aa1", [2, 0]),
        ("GPU-bb,GPU-aa,GPU-aa11", [2]),
        ("GPU-bb,GPU-zz,GPU-aa11", [2]),
        ("GPU-bb,GPU-bb33", []),
        ("0,GPU-bb33", [0]),
        ("GPU-bb33,0", [2]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_whole_gpus(value, indices):
    assert [gpu.index for gpu in visible_gpus(value, BOARDS)] == indices


@pytest.mark.parametrize(
    ("value", "devices"),
    [
        ("MIG-cc22", [(1, 2)]),
        ("MIG-cc2,MIG-cc1", [(1, 2)]),
        ("GPU-aa11,MIG-cc22", [(1, 2)]),
        ("MIG-GPU-bb22/9/0", [(1, 2)]),
        ("MIG-GPU-bb22/9/1", []),
        ("MIG-cc", []),
        ("0,1", [(1, 0)]),
        (None, [(1, 0)]),
        ("2,0", [(0, None)]),
    ],
)
def test_one_mig_device_displaces_the_rest(value, devices):
    assert [(g.index, g.mig and g.mig.slot) for g in visible_gpus(value, SLICED)] == devices


@given(st.text() | st.text("012,-GPUMIab /"))
def test_any_text_gives_distinct_known_gpus(value):
    gpus = visible_gpus(value, BOARDS)
    assert len(set(gpus)) == len(gpus)
    assert set(gpus) <= set(BOARDS)


def test_listing_describes_boards_and_slices_and_closes_its_session(driver):
    driver.gpus[1].set_mig([{}, None, {}])
    whole, sliced = list_gpus()
    assert whole == ListedGpu(0, driver.gpus[0].uuid, "NVIDIA H100 80GB HBM3")
    first, last = driver.gpus[1].mig
    assert sliced.partitions == (Mig(0, first.uuid, 7, 0), Mig(2, last.uuid, 9, 0))
    assert (driver.inits, driver.shutdowns) == (1, 1)


def test_a_forbidden_gpu_is_not_counted_and_a_lost_one_keeps_its_place(driver):
    driver.install("h100", "h100", "h100")
    driver.gpus[0].fail(4)
    driver.gpus[1].fail(15)
    gpus = visible_gpus("0,1", list_gpus())
    assert [(gpu.index, gpu.uuid) for gpu in gpus] == [(1, ""), (2, driver.gpus[2].uuid)]


def test_a_hung_gpu_hides_no_other_and_its_session_is_closed_once_it_answers(driver):
    driver.gpus[0].hang()
    assert [gpu.uuid for gpu in list_gpus()] == ["", driver.gpus[1].uuid]
    assert driver.open_sessions == 1
    driver.heal()
    wait_for(lambda: driver.open_sessions == 0)


def test_no_driver_is_a_failure_with_a_remedy(driver):
    driver.fail(9, "nvmlInit")
    with pytest.raises(Failure, match="modprobe"):
        list_gpus()
    assert driver.shutdowns == 0
