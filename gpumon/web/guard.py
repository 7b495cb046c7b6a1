"""Checks the host name and password of each request, and adds the security headers."""

import hmac
from typing import Any
from urllib.parse import unquote, urlsplit

from flask import Flask, Response, request
from werkzeug.exceptions import HTTPException, NotFound
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.utils import redirect

from gpumon.config.exposure import is_loopback
from gpumon.config.settings import Settings
from gpumon.model.errors import PartErrors
from gpumon.views.html.page import render

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'self'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}
_WRONG_HOST = "These pages answer only as localhost. Behind a proxy, give their URL as --web_url."


def protect(app: Flask, settings: Settings) -> None:
    """Adds the checks, the headers and the handler of unexpected errors to every route."""
    errors = PartErrors("The other pages work")
    prefix = unquote(settings.web_url.path, "latin-1").rstrip("/") if settings.web_url else ""

    @app.before_request
    def check_request() -> Any:
        if not _is_allowed_host(settings, request.headers.get("Host", "")):
            return _text(_WRONG_HOST, 403)
        if not _has_password(settings):
            response = _text("Give the pages' password, with any user name.", 401)
            # A browser would hold the script's request, which would then look like an outage.
            if not (request.authorization and "X-Requested-With" in request.headers):
                response.headers["WWW-Authenticate"] = 'Basic realm="gpumon", charset="UTF-8"'
            return response
        if request.script_root and not request.environ["PATH_INFO"]:
            return redirect(f"{request.script_root}/")  # relative links need the slash
        return None

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.errorhandler(Exception)
    def error_response(error: Exception) -> Response:
        if isinstance(error, NotFound) and "text/html" in request.headers.get("Accept", ""):
            return Response(render("site/unknown.html", home=_home(prefix)), 404)
        if isinstance(error, HTTPException):
            return _text(f"{error.name}. These pages are read-only, and begin at /.", error.code)
        errors.note(app, error)
        return _text("This page failed. The log of gpumon has the cause.", 500)

    if prefix:
        _accept_prefix(app, prefix)


def _home(prefix: str) -> str:
    """Returns the relative address of the first page. A proxy may have left the prefix on."""
    path: str = request.environ["PATH_INFO"]
    if path.startswith(f"{prefix}/"):
        path = path.removeprefix(prefix)
    return "../" * (path.count("/") - 1) or "./"


def _accept_prefix(app: Flask, prefix: str) -> None:
    """Serves each route with and without the prefix, since a proxy may strip it or keep it."""
    plain, routes = app.wsgi_app, app.url_map.bind("")
    prefixed = DispatcherMiddleware(plain, {prefix: plain})

    def dispatch(environ: Any, start_response: Any) -> Any:
        # A route may itself begin with the prefix, as /api/v1/top does with /api.
        rest = environ["PATH_INFO"].removeprefix(prefix)
        has_prefix = routes.test(rest) if rest else not routes.test(prefix)
        return (prefixed if has_prefix else plain)(environ, start_response)

    app.wsgi_app = dispatch  # type: ignore[method-assign]


def _is_allowed_host(settings: Settings, header: str) -> bool:
    """Checks the Host header against DNS rebinding.

    Another site can point its name at 127.0.0.1, and its scripts could then read these pages.
    """
    own_name = settings.web_url.hostname or "" if settings.web_url else ""
    # In a container, only --web_url shows that the port is published on loopback.
    if settings.web and not (is_loopback(settings.web[0]) or is_loopback(own_name)):
        return True
    try:
        name = urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return False
    return is_loopback(name) or (bool(name) and name == own_name)


def _has_password(settings: Settings) -> bool:
    if not settings.web_password:
        return True
    given = request.authorization and request.authorization.password
    expected = settings.web_password.encode(errors="surrogateescape")
    return hmac.compare_digest((given or "").encode(), expected)


def _text(message: str, status: int | None) -> Response:
    return Response(f"{message}\n", status, mimetype="text/plain")
