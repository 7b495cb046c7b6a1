"""The quick way through gpumon's own logs gives what the way row by row gives."""

from pathlib import Path
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from gpumon.logs.header_finder import BATCH_LINES
from gpumon.logs.log import read_log
from gpumon.logs.summary import summarise_log
from gpumon.model.errors import UsageError
from tests.logs.test_log_reader import OURS

NUMBERS = ["1", "97.5", "1.250", "1e1", "-3", "1_0", "nan", "inf", "999", "0", "2", " 5", "5 %"]
TEXTS = ["N/A", "x", "", '"4,5"', '"', "\0", "GPU-c"]
TIMES = ["2026-01-24 09:15:09", "2026-01-24T09:15:09+02:00"]
cells = st.sampled_from(NUMBERS + TEXTS + TIMES)


def long_log(copies):
    """Each copy of the rows has times of its own."""
    header, *body = OURS.splitlines()
    return [header, *(row.replace(".000000", f".{n:06}") for n in range(copies) for row in body)]


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(1, 60), st.integers(0, 9), cells), max_size=3), st.booleans())
def test_a_summary_by_blocks_is_that_by_rows(flaws, is_cut):
    table = [line.split(",") for line in long_log(20)]
    for row, column, cell in flaws:
        table[row][column] = cell
    text = "".join(",".join(row) + "\n" for row in table)
    Path("log").write_text(text[:-2] if is_cut else text)

    def summary():
        try:
            whole = summarise_log("log")
        except UsageError as error:
            return str(error)
        return whole.warnings, [
            (*gpu[:-1], {name: [round(v, 6) for v in each] for name, each in gpu.readings.items()})
            for gpu in whole.gpus
        ]

    with patch("gpumon.logs.reader.BATCH_LINES", 7):
        by_blocks = summary()
    with patch("gpumon.logs.reader.is_plain", return_value=False):
        assert by_blocks == summary()


def test_a_log_as_gpumon_wrote_it_comes_in_blocks_of_bounded_size():
    Path("log").write_text("\n".join(long_log(1000)) + "\n")
    blocks = []
    assert read_log("log", None, lambda log: log.give_blocks_to(blocks.append) or list(log)) == []
    sizes = [block.readings["up"].samples for block in blocks]
    assert sum(sizes) == 3000
    assert max(sizes) <= BATCH_LINES
