"""Decides who may reach the web pages."""

import ipaddress

from gpumon.config.settings import Settings
from gpumon.model.errors import UsageError

DEFAULT_LISTENER = ("127.0.0.1", 9836)


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address.lower().rstrip(".") == "localhost"


def refuse_unguarded_pages(settings: Settings) -> None:
    """Raises UsageError if other machines could open the pages, and the user has not agreed."""
    address, _ = settings.web or DEFAULT_LISTENER
    if not (is_loopback(address) or settings.web_password or settings.web_open):
        raise UsageError(
            f"On {address}, other machines would see who runs what. Set GPUMON_WEB_PASSWORD, or"
            " give --web_open if they may."
        )
    if problem := unguarded_proxy(settings):
        raise UsageError(problem)


def unguarded_proxy(settings: Settings) -> str | None:
    """Returns the problem if a proxy opens pages on loopback to all, without the user's consent."""
    address, _ = settings.web or DEFAULT_LISTENER
    name = settings.web_url.hostname if settings.web_url else None
    is_proxied = name and is_loopback(address) and not is_loopback(name)
    if not is_proxied or settings.web_password or settings.web_open:
        return None
    return (
        f"Through {name}, other machines would see who runs what. Set GPUMON_WEB_PASSWORD, or give"
        " --web_open if they may, or if the proxy asks for a login."
    )
