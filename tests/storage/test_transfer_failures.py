"""A transfer that cannot be done, or only in part, says so."""

import contextlib
import time

import pytest

from gpumon.config.settings import load_settings
from gpumon.model.errors import Failure, UsageError
from gpumon.model.periods import DAY
from gpumon.storage.influx.client import NetworkFault
from gpumon.storage.sqlite.database import FILE_NAME
from gpumon.storage.transfer import PointsRefused, send_history, sending
from tests.storage.test_transfer import WHOLE, Transfer, bill, nearly
from tests.stores import at, gpu, held_hour
from tests.support import free_port


@pytest.fixture
def transfer(tmp_path, influx):
    transfer = Transfer(tmp_path / "state", influx)
    transfer.history.write(held_hour(at(10)))
    return transfer


def test_a_missing_history_sends_nothing_and_is_not_made(tmp_path, influx):
    assert Transfer(tmp_path / "missing", influx).send() == 0
    assert not (tmp_path / "missing").exists()


def test_settings_without_a_server_are_refused(tmp_path):
    with pytest.raises(UsageError):
        send_history(tmp_path, load_settings({}))


@pytest.mark.parametrize(
    "statement",
    [
        "PRAGMA user_version = 2",
        "DELETE FROM series",
        "UPDATE series SET tags = '{'",
        "UPDATE series SET tags = '[]'",
        "UPDATE gpu SET interval_seconds = 'text'",
        "UPDATE gpu SET up = 'text'",
        "UPDATE transferred SET ledger = x'00'",
    ],
)
def test_a_newer_or_malformed_history_is_named(transfer, statement):
    transfer.send()
    with transfer.open_history() as database:
        database.execute(statement)
    with pytest.raises(Failure) as raised:
        transfer.send()
    assert str(transfer.folder / FILE_NAME) in str(raised.value)


@pytest.mark.parametrize("kept_bytes", [0, 8192])
def test_a_damaged_file_is_named_and_left_as_it_is(transfer, kept_bytes):
    path = transfer.folder / FILE_NAME
    damaged = path.read_bytes()[:kept_bytes].ljust(path.stat().st_size, b"x")
    path.write_bytes(damaged)
    with pytest.raises(Failure) as raised:
        transfer.send()
    assert str(path) in str(raised.value)
    assert path.read_bytes() == damaged


def test_a_wrong_login_fails_without_its_password(transfer):
    with pytest.raises(Failure) as raised:
        transfer.send(password="not-this-one")
    assert raised.value.cause == 401
    assert "not-this-one" not in str(raised.value)


def test_a_server_that_does_not_run_fails(transfer):
    with pytest.raises(Failure) as raised:
        transfer.send(host=f"127.0.0.1:{free_port()}")
    assert raised.value.cause is NetworkFault.NO_CONNECTION


def test_points_beyond_the_retention_are_counted_and_can_be_sent_later(transfer):
    transfer.history.write([gpu(time.time_ns() - DAY)])
    transfer.query(f"ALTER RETENTION POLICY autogen ON {transfer.database} DURATION 8d")
    with pytest.raises(PointsRefused) as raised:
        transfer.send()
    assert raised.value.stored == len(transfer.query("SELECT * FROM /.*/")) == 1
    transfer.query(f"ALTER RETENTION POLICY autogen ON {transfer.database} DURATION INF")
    assert transfer.send() == raised.value.stored + raised.value.refused
    assert bill(transfer.server, WHOLE) == nearly(bill(transfer.history, WHOLE))


def test_a_type_conflict_is_counted_and_the_other_points_are_stored(transfer):
    transfer.influx.write(transfer.database, f'gpu_measurements_process held_seconds="x" {at(0)}')
    with pytest.raises(PointsRefused) as raised:
        transfer.send()
    assert raised.value.refused == 1
    assert raised.value.stored == 5  # the GPU's point, three sums and their mark
    assert transfer.query("SELECT * FROM gpu_measurements_user_sums")[0]["held_seconds"] == 3600


@pytest.mark.parametrize("busy_replies", [3, 4])
def test_a_busy_server_is_tried_four_times(transfer, scripted, monkeypatch, busy_replies):
    monkeypatch.setattr(sending, "RETRY_SECONDS", (0, 0, 0))
    busy = (500, {"error": "timeout"}, {})
    scripted.answer = lambda _: busy if len(scripted.requests) <= busy_replies else None
    with pytest.raises(Failure) if busy_replies == 4 else contextlib.nullcontext():
        transfer.send(host=scripted.url)
    assert len(scripted.requests) == 4
    assert len(scripted.accepted) == (0 if busy_replies == 4 else 6)
