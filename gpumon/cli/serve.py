"""The arguments of `gpumon serve`."""

import signal
import time
from dataclasses import replace
from typing import Any

import click

from gpumon.cli.help import READ_OPTIONS, Command
from gpumon.cli.options import settings_from, settings_options
from gpumon.config.settings import BILLING_OPTIONS
from gpumon.model.errors import Failure

_WEB_OPTIONS = ("web_password", "web_open", "web_hide_owners", "web_url")
_MESSAGE_OPTIONS = ("notify", "alert_rules", "weekly_digest")


@click.command(cls=Command)
@click.argument("listener", required=False, metavar="[[ADDRESS:]PORT]")
@settings_options(*_WEB_OPTIONS, *_MESSAGE_OPTIONS, *BILLING_OPTIONS, "demo", *READ_OPTIONS)
def command(listener: str | None, **options: Any) -> None:
    """Serve read-only web pages and a JSON API, by default on 127.0.0.1:9836.

    With --notify, also send alerts for every host in the store, and messages about budgets.
    """
    from gpumon.config.exposure import DEFAULT_LISTENER
    from gpumon.daemon.log_thread import exit_if_output_is_stuck, logging_in_background
    from gpumon.sampling.self_check import CHECK_SECONDS, SelfCheck
    from gpumon.web.server import serving

    settings = settings_from(
        options | {"web": listener or None}, positional=["web"], can_do_without=BILLING_OPTIONS
    )
    address = settings.web or DEFAULT_LISTENER
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with (
            logging_in_background("%(asctime)s %(levelname)s %(message)s"),
            SelfCheck() as self_check,
            settings.naming_origin("web", "notify"),
            serving(replace(settings, web=address), "gpumon serve"),
        ):
            while True:
                time.sleep(CHECK_SECONDS)
                self_check.check()
    except Failure:
        exit_if_output_is_stuck(1)
        raise
    except KeyboardInterrupt:
        pass
