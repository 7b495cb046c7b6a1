"""Starts the web server, and with it the demo's lab and the fleet's alerts if they are wanted."""

import contextlib
import queue
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from flask import Flask

from gpumon.config.exposure import refuse_unguarded_pages
from gpumon.config.settings import Settings
from gpumon.model.errors import log
from gpumon.model.periods import DAY, Period
from gpumon.outputs.http_server import HttpServer
from gpumon.web import api, guard, pages
from gpumon.web.query_service import QueryService

THREADS = 32
DIGEST_PAST_NS = 22 * DAY  # this week, last week, and the week that it is compared with


def application(queries: QueryService) -> Flask:
    app = Flask("gpumon.web")
    guard.protect(app, queries.settings)
    app.register_blueprint(pages.blueprint(queries))
    app.register_blueprint(api.blueprint(queries), url_prefix="/api/v1")
    return app


@contextlib.contextmanager
def serving(settings: Settings, option: str) -> Iterator[None]:
    """Serves the pages while the context is open. Errors name `option` as the address's source."""
    assert settings.web
    refuse_unguarded_pages(settings)
    ready: queue.SimpleQueue[Flask] = queue.SimpleQueue()

    def when_ready(environ: Any, start_response: Any) -> Any:
        ready.put(app := ready.get())  # an early request waits here until the application exists
        return app(environ, start_response)

    with contextlib.ExitStack() as stack:
        # Listen first, so that a busy port is reported before the slow simulation of the demo.
        stack.callback(HttpServer(when_ready, settings.web, option, THREADS).close)
        lab = None
        if settings.demo:
            from gpumon.demo.lab import running_lab

            log.info("Simulating a lab, which takes some seconds")
            lab, settings = stack.enter_context(running_lab(settings))
        queries = QueryService(settings, lab)
        if settings.notify:
            from gpumon.alerts.inputs import watch_fleet

            # Messages name owners even where the pages hide them.
            unhidden = replace(settings, web_hide_owners=False, no_owners=False)
            fleet = queries if queries.shows_owners else QueryService(unhidden)
            stack.callback(watch_fleet(settings, lambda: fleet.hosts()[0]).close)
        if settings.notify and (settings.budgets or settings.weekly_digest):
            from gpumon.daemon.notices import Notices

            if lab:
                lab.simulate([Period(time.time_ns() - DIGEST_PAST_NS, time.time_ns())])
            stack.callback(Notices(settings, is_daemon=False).close)
        ready.put(application(queries))
        own_url = replace(settings, web_url=None).pages_url
        source = f" (served from {own_url})" if settings.web_url else ""
        log.info("The pages are at %s%s", settings.pages_url, source)
        yield
