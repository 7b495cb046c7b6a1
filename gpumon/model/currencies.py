"""The signs and codes of currencies. gpumon converts none: it only shows and compares them."""

_CODES_BY_NAME = {
    "€ euro euros": "EUR",
    "$ dollar dollars": "USD CAD AUD NZD SGD HKD TWD MXN ARS CLP COP",
    "us$": "USD",
    "ca$ c$": "CAD",
    "au$ a$": "AUD",
    "r$": "BRL",
    "£ pound pounds": "GBP",
    "¥ ￥": "JPY CNY",
    "円 yen": "JPY",
    "元 yuan rmb": "CNY",
    "fr sfr": "CHF",
    "kr": "SEK NOK DKK ISK",
    "zł": "PLN",
    "kč": "CZK",
    "ft": "HUF",
    "lei": "RON",
    "₹ rs": "INR",
    "₩": "KRW",
    "₪": "ILS",
    "₺": "TRY",
    "₽": "RUB",
    "₴": "UAH",
    "rand": "ZAR",
}
_CODES = {
    name: set(codes.split()) for names, codes in _CODES_BY_NAME.items() for name in names.split()
}
_CODES |= {code.lower(): {code} for codes in _CODES.values() for code in codes}


def is_currency(word: str) -> bool:
    return _key(word) in _CODES


def is_code(word: str) -> bool:
    return word.upper() in _CODES.get(word.lower(), ())


def as_code(word: str) -> str:
    """Returns the code of a sign that only one currency has. Any other word stays as it is."""
    codes = _CODES.get(_key(word), ())
    return min(codes) if len(codes) == 1 else word


def may_be_same(first: str, second: str) -> bool:
    """Returns whether two signs or codes can mean one currency, as $ and USD can."""
    ours, theirs = (_CODES.get(key, {key}) for key in map(_key, (first, second)))
    return bool(ours & theirs)


def _key(word: str) -> str:
    return word.lower().rstrip(".")
