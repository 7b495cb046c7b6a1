"""Why there is no answer, in words that are fit for a visitor."""

import re
from http import HTTPStatus

from gpumon.model.errors import Failure


class HttpError(Failure):
    """It names no server, file or login."""

    def __init__(self, status: HTTPStatus, title: str, text: str) -> None:
        # The commands' options are the pages' parameters.
        super().__init__(re.sub(r"--(since|until|by|where|gpus|hostname)\b", r'"\1"', text))
        self.status, self.title = status, title


def bad_request(text: str) -> HttpError:
    return HttpError(HTTPStatus.BAD_REQUEST, "That cannot be answered", text)


def nothing_there(text: str) -> HttpError:
    return HttpError(HTTPStatus.NOT_FOUND, "Nothing to show", text)


def owners_hidden() -> HttpError:
    text = "These pages show no user, command or job. Usage can be grouped by host, gpu or model."
    return HttpError(HTTPStatus.FORBIDDEN, "Owners are hidden", text)


def too_busy() -> HttpError:
    text = "Too many other questions are being answered. Try again in a moment."
    return HttpError(HTTPStatus.TOO_MANY_REQUESTS, "Busy", text)


def store_down() -> HttpError:
    text = "So nothing is known of the GPUs now. The log of gpumon has the cause."
    return HttpError(HTTPStatus.SERVICE_UNAVAILABLE, "The store cannot be read", text)
