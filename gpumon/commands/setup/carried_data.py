"""What a machine takes along to its server: its local history, open jobs and backlog."""

import contextlib
import os
import sqlite3
import time
from pathlib import Path

from gpumon.commands.setup.settings_files import service_settings
from gpumon.commands.setup.steps import Say, Step
from gpumon.model.errors import Failure
from gpumon.storage.influx.spool import backlog_bytes, spool_folder
from gpumon.storage.sqlite.database import FILE_NAME, connect, remedy
from gpumon.storage.transfer import PointsRefused, send_history
from gpumon.storage.transfer.open_jobs import hand_over_open_jobs


def rename_steps(old: str, new: str) -> list[Step]:
    """The server's reports read one series name, so the history must arrive under that name."""

    def rename() -> None:
        try:
            with contextlib.closing(connect(_history())) as database:
                database.execute("UPDATE OR IGNORE series SET name = ? WHERE name = ?", (new, old))
        except sqlite3.Error as error:
            raise Failure(f"Cannot change {_history()}: {error}.{remedy(error)}") from None

    title = f"Rename the series {old} to {new} in the local history"
    return [Step(title, rename, _has_no_history)] if old != new else []


def handover_steps() -> list[Step]:
    """Returns the steps that must run with the new settings, while the service is stopped."""

    def hand_over() -> None:
        settings = service_settings()
        hand_over_open_jobs(settings.state_folder, settings)

    title = "Move the points that wait for an earlier server to this server's spool"
    return [
        Step(title, _move_backlog, lambda: not _earlier_spools()),
        Step("Hand the running jobs over to the new settings", hand_over, _has_no_history),
    ]


def history_step(say: Say) -> Step:
    """This step can take long, so it runs when the service records again."""

    def send() -> None:
        settings = service_settings()
        try:
            say(f"Sent {send_history(settings.state_folder, settings):,} points.")
        except PointsRefused as refusal:  # another run would be refused too
            say(str(refusal))

    return Step("Send the local history to the server", send, _has_no_history)


def _history() -> Path:
    return service_settings().state_folder / FILE_NAME


def _has_no_history() -> bool:
    return not _history().exists()


def _spool() -> Path | None:
    settings = service_settings()
    return settings.endpoint and spool_folder(settings.state_folder, settings.endpoint)


def _earlier_spools() -> list[Path]:
    """Returns the spools for other addresses, which the service would never send."""
    if not (spool := _spool()):
        return []
    return [each for each in spool.parent.glob("*") if each != spool and backlog_bytes(each)]


def _move_backlog() -> None:
    spool = _spool()
    assert spool
    for earlier in _earlier_spools():
        spool.mkdir(exist_ok=True)
        os.chown(spool, earlier.stat().st_uid, earlier.stat().st_gid, follow_symlinks=False)
        for slot in filter(Path.is_dir, earlier.iterdir()):  # the service takes over idle slots
            slot.rename(spool / f"{time.time_ns()}-{slot.name}")
