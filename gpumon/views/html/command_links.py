"""Turns advice that names a command into a link to the page that gives the same answer."""

import re

from markupsafe import Markup

from gpumon.model.points import printable
from gpumon.views.html.links import Address
from gpumon.views.html.navigation import MAX_ROWS

_FLEET, _HEALTH, _JOBS = Address(""), Address("health"), Address("jobs")
# Each phrase has a new text and an address. The words between the brackets become the link.
# They are whole phrases, so that a user's command of the same name stays as it is.
_PHRASES = {
    "gpumon top --free passes over this one": ("[the Fleet page] shows the free ones", _FLEET),
    "gpumon top shows them": ("[the Fleet page] shows them", _FLEET),
    "see gpumon top": ("see [the Fleet page]", _FLEET),
    "gpumon health says more": ("[The Health page] says more", _HEALTH),
    "see gpumon health": ("see [the Health page]", _HEALTH),
    "gpumon jobs lists the IDs": ("[The Jobs page] lists the IDs", _JOBS),
    "so gpumon jobs can give": ("so [the Jobs page] can give", _JOBS),
    "gpumon jobs --sort idle lists": ("[The Jobs page] lists", _JOBS.but(sort="idle")),
    "Run gpumon health for": ("See [the Health page] for", _HEALTH),
    "--rows all shows every budget": ("[show every budget]", Address("usage").but(rows=MAX_ROWS)),
}
_ANY_PHRASE = re.compile(f"({'|'.join(map(re.escape, _PHRASES))})")
_LINK = Markup('{}<a href="{}">{}</a>{}')


def with_links(text: object, here: Address, shows_owners: bool) -> Markup:
    """Returns the text as HTML."""

    def linked(phrase: str) -> str:
        sentence, address = _PHRASES[phrase]
        if address.path == _JOBS.path and not shows_owners:
            return phrase
        before, name, after = re.split(r"[][]", sentence)
        page = here if address.path == here.path and address.query else here.section(address.path)
        return _LINK.format(before, page.but(**dict(address.query)), name, after)

    if isinstance(text, Markup):
        return text
    parts = _ANY_PHRASE.split(printable(str(text)))
    return Markup().join(linked(part) if number % 2 else part for number, part in enumerate(parts))
