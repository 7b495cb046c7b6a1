"""Turns what users type into values. Each parser raises ValueError with the form it expects."""

import ipaddress
import math
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from urllib.parse import SplitResult, quote, urlsplit

from gpumon.model.alert_rules import ALERT_RULES
from gpumon.model.currencies import is_code
from gpumon.model.periods import DAY_SECONDS, HOUR_SECONDS, MINUTE_SECONDS
from gpumon.model.reserved_tags import RESERVED_TAGS

OTHER_MODELS = "other"
DEFAULT_DATABASE = "gpudb"
DEFAULT_PORTS = {"": 8086, "http": 80, "https": 443}  # of a server, by the scheme of its address
_SECONDS_PER_UNIT = {
    "": 1,
    "ms": 0.001,
    "s": 1,
    "m": MINUTE_SECONDS,
    "h": HOUR_SECONDS,
    "d": DAY_SECONDS,
    "w": 7 * DAY_SECONDS,
}
_BYTES_PER_UNIT = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}
_HOST_NAME = re.compile(r"[\w.-]+|\[[0-9a-f:.]+(%[\w.-]+)?\]")
_CENTURY_SECONDS = 100 * 365 * DAY_SECONDS


def closest(word: str, choices: Iterable[str], cutoff: float = 0.8) -> str | None:
    """Returns the choice that `word` is probably a misspelling of, if there is one."""
    import difflib

    word, choices = word.lower(), list(choices)
    anagrams = [choice for choice in choices if sorted(choice) == sorted(word)]
    return next(iter(anagrams or difflib.get_close_matches(word, choices, 1, cutoff)), None)


def _quantity(text: str, units: dict[str, float], expected: str) -> float:
    """Parses a number with an optional unit, and multiplies it by the unit's factor."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([a-z]*)", text.strip().lower(), re.ASCII)
    if not match or match[2] not in units:
        raise ValueError(f"{text!r} is not {expected}")
    return float(match[1]) * units[match[2]]


def duration(text: str) -> float:
    """Parses a duration such as 90m, and returns seconds."""
    seconds = _quantity(
        text, _SECONDS_PER_UNIT, "a duration; write it like 0.5, 30s, 90m, 12h, 7d or 4w"
    )
    if not 0.01 <= seconds <= _CENTURY_SECONDS:
        raise ValueError(f"{text!r} is out of range; give from 0.01 seconds to 100 years")
    return seconds


def retention(text: str) -> float:
    """Parses a duration or INF, and returns seconds."""
    if text.strip().lower() == "inf":
        return math.inf
    if (seconds := duration(text)) < HOUR_SECONDS:
        raise ValueError(f"{text!r} is shorter than InfluxDB allows; give 1h or more, or INF")
    return seconds


def size(text: str) -> int:
    """Parses a size such as 2GB, and returns bytes."""
    count = _quantity(text, _BYTES_PER_UNIT, "a size; write it like 500MB or 2GB")
    if not 10_000 <= count <= 1e15:
        raise ValueError(f"{text!r} is out of range; give from 10kB to 1000TB")
    return int(count)


def price(text: str) -> float:
    return _quantity(text, {"": 1}, "a price; write a plain number such as 0.25")


def hourly_prices(text: str) -> tuple[tuple[str, float], ...]:
    """Parses one price for all GPUs, or MODEL=PRICE pairs."""
    if "=" not in text:
        return ((OTHER_MODELS, price(text)),)
    pairs = [part.partition("=") for part in text.split(",") if part.strip()]
    if not all(equals and re.search("[a-zA-Z0-9]", name) for name, equals, _ in pairs):
        raise ValueError(f"{text!r} is not a list of prices; write H100=2.5,{OTHER_MODELS}=1")
    names = (name.strip() for name, _, _ in pairs)
    names = (OTHER_MODELS if name.lower() == OTHER_MODELS else name for name in names)
    return tuple(zip(names, (price(number) for _, _, number in pairs), strict=True))


def currency(text: str) -> str:
    """Parses a sign, a code or a word such as credits. A known code is put in capitals."""
    word = text.strip()
    if not word.isprintable() or not re.fullmatch(r"[^\d\s,;=+@<>&\"'-]{1,12}", word):
        raise ValueError(f"{text!r} is not a currency; give a code or a sign, like EUR or $")
    return word.upper() if is_code(word) else word


def grams(text: str) -> float:
    return _quantity(text, {"": 1, "g": 1, "kg": 1000}, "a number of grams; write it like 380")


def pue(text: str) -> float:
    if not 1 <= (ratio := _quantity(text, {"": 1}, "a number; write it like 1.4")) <= 10:
        raise ValueError(f"{text!r} is out of range; a PUE is from 1 to 10")
    return ratio


def port(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", text.strip()) or not 1 <= int(text) <= 65_535:
        raise ValueError(f"{text!r} is not a port; give a number from 1 to 65535")
    return int(text)


def listener(text: str) -> tuple[str, int]:
    """Parses [ADDRESS:]PORT. The default address is loopback."""
    address, _, number = text.rpartition(":")
    return address.strip("[]") or "127.0.0.1", port(number)


def web_address(text: str) -> SplitResult:
    url = address(text)
    if not url.scheme or "@" in url.netloc:
        raise ValueError("give a URL with no login, like https://lab.example.org/gpus")
    return url


def metrics_page(text: str) -> SplitResult:
    """Parses a URL, which may have a query, or name:port. The default path is /metrics."""
    before_query, _, query = text.strip().partition("?")
    if "@" in query or not re.fullmatch(r"[!-~]*", query):
        raise ValueError("not an address; percent-encode any ? in its login, and its query")
    url = address(before_query)
    if not url.scheme and not url.port:
        raise ValueError("give a URL or name:port, like http://localhost:8000/metrics")
    path = quote(url.path, safe="/%:") if url.path.strip("/") else "/metrics"
    return url._replace(scheme=url.scheme or "http", path=path, query=query)


def shown_url(url: SplitResult) -> str:
    """Returns the URL for a message: without its login and its query, which may hold a key."""
    return url._replace(netloc=url.netloc.rpartition("@")[2], query="").geturl()


def receivers(text: str) -> tuple[str, ...]:
    """Splits a list of Apprise URLs. The error does not repeat them, because they are secrets."""
    urls = re.split(r"(?:,?\s+|,)(?=\w+://)", text.strip())
    if not all(re.match(r"\w+://", url) for url in urls):
        raise ValueError("give an Apprise URL, like slack://TOKEN or mailtos://...")
    return tuple(dict.fromkeys(urls))


def rule_changes(text: str) -> tuple[tuple[str, float | None], ...]:
    """Parses RULE=DURATION pairs into each rule's delay in seconds. None turns the rule off."""
    changes = []
    for part in filter(str.strip, text.lower().replace("_", "-").split(",")):
        name, _, value = map(str.strip, part.partition("="))
        if name not in ALERT_RULES:
            raise ValueError(f"there is no rule {name!r}; give one of {', '.join(ALERT_RULES)}")
        if not value:
            raise ValueError(f"write {name}=off, or a duration as in {name}=10m")
        is_at_once = re.fullmatch(r"0[smh]?", value)
        changes.append((name, None if value == "off" else 0 if is_at_once else duration(value)))
    return tuple(changes)


def flag(text: str) -> bool:
    if (word := text.strip().lower()) not in ["1", "true", "yes", "on", "0", "false", "no", "off"]:
        raise ValueError(f"{text!r} is neither true nor false")
    return word in ("1", "true", "yes", "on")


def path(text: str) -> Path:
    if not text or "\0" in text:
        raise ValueError(f"{text!r} is not a path")
    return Path(os.path.expanduser(text)).absolute()


def existing_file(text: str) -> Path:
    if not os.path.isfile(path(text)):
        raise ValueError(f"there is no file {text!r}; check the path and the permissions")
    return path(text)


def address(text: str) -> SplitResult:
    """Parses a host name, an IP address, name:port or a URL.

    The errors do not repeat the text, because it may contain a password.
    """
    text = text.strip()
    if "://" not in text:
        is_bare_ipv6 = text.count(":") > 1 and re.fullmatch(r"[0-9a-fA-F:.]+", text)
        text = f"//[{text}]" if is_bare_ipv6 else f"//{text}"
    try:
        url = urlsplit(text)
        valid = url.port != 0 and _HOST_NAME.fullmatch(host_name(url))
    except ValueError:
        valid = None
    if "@" in text and (not valid or "@" in url.path + url.query + url.fragment):
        raise ValueError(
            "not an address; percent-encode any / ? or # in its login, or give the login separately"
        )
    if not valid or url.scheme not in ("", "http", "https") or url.query or url.fragment:
        raise ValueError(
            "not an address; give a name, name:port (1 to 65535) or an http(s) URL with no query"
        )
    return url


def host_name(url: SplitResult) -> str:
    """Returns the URL's host in ASCII, with brackets around an IPv6 address."""
    name = (url.hostname or "").encode("idna").decode()
    return f"[{ipaddress.IPv6Address(name)}]" if ":" in name else name


def gpus(text: str) -> frozenset[str]:
    """Parses a list of GPU indices and UUIDs. An empty result means all GPUs."""
    if text.strip().lower() == "all":
        return frozenset()
    chosen = set()
    for word in re.split(r"[,\s]+", text.strip(", ")):
        if re.fullmatch(r"[0-9]{1,4}", word):
            chosen.add(str(int(word)))
        elif re.fullmatch(r"gpu-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", word.lower()):
            chosen.add("GPU" + word[3:].lower())
        else:
            raise ValueError(f"{word!r} is not a GPU; give indices or whole UUIDs, like 0,1")
    return frozenset(chosen)


def _name_parser(what: str) -> Callable[[str], str]:
    """Returns a parser for names that InfluxDB stores unchanged. `what` is for its error."""

    def parse(text: str) -> str:
        if not text.isprintable() or not re.fullmatch(r'[^#_\s\\"][^\\"]{0,199}', text):
            raise ValueError(
                f"InfluxDB would drop or garble the {what} {text!r}; use 1 to 200 printable"
                " characters, with no backslash or quote, and no # or _ at the start"
            )
        return text.strip()

    return parse


series_name = _name_parser("series name")
database = _name_parser("database name")


def tag_key(text: str, hostname_option: str = "--hostname") -> str:
    if (key := _name_parser("tag")(text)).lower() in RESERVED_TAGS:
        hint = f"use {hostname_option}" if key.lower() == "host" else f"rename it, say to my_{key}"
        raise ValueError(f"the tag {key!r} collides with a name that gpumon stores; {hint}")
    return key


def tag_pairs(texts: Iterable[str]) -> dict[str, str]:
    tags = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals:
            raise ValueError(f"the tag {text!r} has no value; write KEY=VALUE")
        tags[key.strip()] = value
    return tags
