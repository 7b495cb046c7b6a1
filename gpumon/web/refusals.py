"""Why there is no answer, in words that are fit for a visitor."""

import re
from http import HTTPStatus

from gpumon.model.errors import Failure


class PageRefusal(Failure):
    """It names no server, file or login."""

    def __init__(self, status: HTTPStatus, title: str, text: str) -> None:
        # The commands' options are the pages' parameters.
        super().__init__(re.sub(r"--(since|until|by|where|gpus|hostname)\b", r'"\1"', text))
        self.status, self.title = status, title


def bad_request(text: str) -> PageRefusal:
    return PageRefusal(HTTPStatus.BAD_REQUEST, "That cannot be answered", text)


def nothing_there(text: str) -> PageRefusal:
    return PageRefusal(HTTPStatus.NOT_FOUND, "Nothing to show", text)


def owners_hidden() -> PageRefusal:
    text = "These pages show no user, command or job. Usage can be grouped by host, gpu or model."
    return PageRefusal(HTTPStatus.FORBIDDEN, "Owners are hidden", text)


def too_busy() -> PageRefusal:
    text = "Too many other questions are being answered. Try again in a moment."
    return PageRefusal(HTTPStatus.TOO_MANY_REQUESTS, "Busy", text)


def store_down() -> PageRefusal:
    text = "So nothing is known of the GPUs now. The log of gpumon has the cause."
    return PageRefusal(HTTPStatus.SERVICE_UNAVAILABLE, "The store cannot be read", text)
