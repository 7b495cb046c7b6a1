"""The HTTP errors of the pages and the API."""

import re
from http import HTTPStatus

from gpumon.model.errors import Failure

_OPTION = re.compile(r"--(period|since|until|every|by|where|gpus|hostname|verdict)\b")


class HttpError(Failure):
    """An error that visitors see. Its text must name no server, file or login."""

    def __init__(self, status: HTTPStatus, title: str, text: str) -> None:
        # Errors shared with the commands name an option. Here that option is a URL parameter.
        super().__init__(_OPTION.sub(r'"\1"', text))
        self.status, self.title = status, title


def bad_request(text: str) -> HttpError:
    return HttpError(HTTPStatus.BAD_REQUEST, "Invalid request", text)


def not_found(text: str) -> HttpError:
    return HttpError(HTTPStatus.NOT_FOUND, "Nothing to show", text)


def owners_hidden() -> HttpError:
    text = "These pages show no user, command or job. Usage can be grouped by host, gpu or model."
    return HttpError(HTTPStatus.FORBIDDEN, "Owners are hidden", text)


def bad_file(text: str) -> HttpError:
    return HttpError(HTTPStatus.CONFLICT, "A file of these pages has a mistake", text)


def too_busy() -> HttpError:
    text = "Too many other queries are running. Try again in a moment."
    return HttpError(HTTPStatus.TOO_MANY_REQUESTS, "Busy", text)


def out_of_descriptors() -> HttpError:
    title = "No current data: gpumon cannot open any more files"
    return HttpError(HTTPStatus.SERVICE_UNAVAILABLE, title, "Try again in a minute.")


def login_refused() -> HttpError:
    title = "No current data: the database refuses the login of these pages"
    text = "Its password or its rights may have changed. The log of gpumon says what to set."
    return HttpError(HTTPStatus.SERVICE_UNAVAILABLE, title, text)


def store_down() -> HttpError:
    title = "No current data: the database is not answering"
    text = "The state of the GPUs is unknown until it answers. The log of gpumon has the cause."
    return HttpError(HTTPStatus.SERVICE_UNAVAILABLE, title, text)
