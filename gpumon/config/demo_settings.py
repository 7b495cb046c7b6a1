"""Keeps a real lab's prices, files and receivers out of the demo."""

from dataclasses import replace

from gpumon.config.origins import OriginKind
from gpumon.config.settings import Settings
from gpumon.model.errors import log

_PRICES = ("price", "gpu_hour_price", "currency")
_FILES_AND_RECEIVERS = ("prices", "projects", "budgets", "notify", "digest")


def without_real_lab(settings: Settings) -> Settings:
    """The demo takes these settings only as arguments, or from the place that turns it on.

    It also takes a plain price from the environment, as earlier releases did.
    """
    if not settings.demo:
        return settings
    demo, defaults = settings.origins["demo"], Settings()
    left_out = {
        name: origin
        for name, origin in settings.origins.items()
        if name in (*_PRICES, *_FILES_AND_RECEIVERS)
        and getattr(settings, name) != getattr(defaults, name)
        and origin.kind is not OriginKind.ARGUMENT
        and (origin.kind, origin.path) != (demo.kind, demo.path)
        and not (name in _PRICES and origin.kind is OriginKind.ENVIRONMENT)
    }
    for name, origin in left_out.items():
        log.info("The demo leaves out %s. Give --%s to use it.", origin, name)
    return replace(
        settings,
        **{name: getattr(defaults, name) for name in left_out},
        origins={name: each for name, each in settings.origins.items() if name not in left_out},
    )
