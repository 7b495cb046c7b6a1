"""One point in, one point out, as a real InfluxDB reads it."""

import itertools

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from gpumon.config import parsing
from gpumon.model.catalogue import CATALOGUE, PROCESS, STORED, TAGS
from gpumon.model.points import Labels, Point, make_tags, printable, valid_fields
from gpumon.storage.influx.admin import quote_name
from gpumon.storage.influx.lines import Encoder

awkward = st.text(st.sampled_from("\\ ,=\"'\n\r\t#a1\0é😀") | st.characters(), max_size=12)
times = itertools.count(1_800_000_000 * 10**9)


def accepted(parse):
    def attempt(text):
        try:
            return parse(text)
        except ValueError:
            return "plain"

    return awkward.map(attempt)


@settings(max_examples=120, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    accepted(parsing.series_name),
    accepted(parsing.tag_key),
    awkward,
    awkward,
    st.floats(0, 1e15, allow_subnormal=False),
    st.integers(0, 2**56),
)
@example("a b,c=d", "k,= y", "ends in\\", 'say "hi\\', 1e-7, 0)
@example("s", "k", "a\nevil x=1", "\udcff\n", 1e15, 2**56)
def test_any_text_and_number_comes_back(influx, database, series, key, tag, text, real, whole):
    influx.query(f"CREATE DATABASE {database}")
    labels = Labels(series, make_tags({key: tag}))
    fields = {"pids": text, "energy_delta_joules": real, "memory_used_bytes": whole}
    point = Point(PROCESS, make_tags({"command": tag}), fields, next(times))
    line = Encoder(labels).line(point)
    assert line.count("\n") == 1
    influx.write(database, line)
    (row,) = influx.query(f"SELECT * FROM /./ WHERE time = {point.time_ns}", database)
    assert influx.query(f"SELECT count(pids) FROM {quote_name(labels.name(PROCESS))}", database)
    assert {name: value for name, value in row.items() if value is not None} == {
        "time": point.time_ns,
        "pids": printable(text),
        "energy_delta_joules": pytest.approx(real, rel=1e-14),
        "memory_used_bytes": whole,
        **dict(labels.tags + point.tags),
    }


def test_the_catalogue_fixes_each_type_and_no_field_is_named_as_a_tag(influx, database):
    influx.query(f"CREATE DATABASE {database}")
    encoder, names = Encoder(Labels("s", ())), {int: "integer", float: "float", str: "string"}
    for measurement in STORED:
        rows = CATALOGUE[measurement]
        fields = valid_fields(measurement, dict.fromkeys(rows, True))
        influx.write(database, encoder.line(Point(measurement, (), fields, next(times))))
        name = Labels("s", ()).name(measurement)
        keys = influx.query(f"SHOW FIELD KEYS FROM {name}", database)
        assert {key["fieldKey"]: key["fieldType"] for key in keys} == {
            row.name: names[row.type] for row in rows.values()
        }
        assert not set(rows) & {"host", "time", *TAGS[measurement]}
