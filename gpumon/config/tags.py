"""Checks and merges the user's extra tags."""

import re
from collections.abc import Callable, Mapping
from functools import partial

from gpumon.config import parsing
from gpumon.config.origins import Origin, OriginKind, RawSetting
from gpumon.model.errors import UsageError
from gpumon.model.points import Tags, make_tags

MAX_TAGS = 24  # VictoriaMetrics silently drops a point with over 30 to 40 labels, ours included

# The words of apiKey, API_KEY, HFToken and api-key-2.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# These patterns are for a key's words in lower case, joined by single spaces.
_SECRET_ANYWHERE = re.compile(
    r"""(passwords?|passwd|passphrase|passcode|secrets?|credentials?|pwd?)\b
    | \b(creds|jwt|bearer)\b
    | (api|access|auth|private|secret|ssh)\ ?(keys?|token)\b""",
    re.VERBOSE,
)
# The last word says what a key is: auth_token is a secret, and token_budget is a budget.
_SECRET_AT_END = re.compile(
    r"""(token|\bkey|\bpass|\bpat|\bo?auth|\bauthorization|\bcookie)(\ (value|text|string))?$
    | \b(db|admin|user|root|app|license|master|wandb|aws)(key|pass)$
    | ^token\ (prod|dev|test|read|write|admin)$""",
    re.VERBOSE,
)
_ORDINARY_AT_END = re.compile(
    r"""\b((bos|eos|pad|unk|sep|cls|mask|start|end|stop|first|next|per|max)\ token
    | (sort|cache|group|partition|shard|primary|foreign|public|project|issue|run|experiment
        |config|data|dataset|input|output|text|image|label|target|metric)\ key
    | (first|second|last|single|multi|one|two|forward|backward|render)\ pass)$""",
    re.VERBOSE,
)


def names_secret(key: str) -> bool:
    """Returns whether a key names a password, a token or the like, which must not be stored."""
    words = " ".join(_WORD.findall(key)).lower()
    if _SECRET_ANYWHERE.search(words):
        return True
    return bool(_SECRET_AT_END.search(words)) and not _ORDINARY_AT_END.search(words)


def merge_tags(
    variable: RawSetting | None,
    arguments: Mapping[str, object],
    argument_name: Callable[[str], str],
) -> Tags:
    """Returns the tags of GPUMON_TAG and those given as arguments, which override them."""
    values: dict[str, object] = {}
    origins: dict[str, Origin] = {}
    if variable:
        pairs = filter(str.strip, variable.text.split(","))
        values |= variable.origin.parse(parsing.tag_pairs, pairs)
        origins = dict.fromkeys(values, variable.origin)
    values |= arguments
    origins |= dict.fromkeys(arguments, Origin(OriginKind.ARGUMENT, argument_name("tag")))
    if len(values) > MAX_TAGS:
        places = " and ".join(map(str, dict.fromkeys(origins.values())))
        raise UsageError(f"{places}: {len(values)} tags are too many. Give at most {MAX_TAGS}.")
    parse_key = partial(parsing.tag_key, hostname_option=argument_name("hostname"))
    return make_tags(
        {origins[key].parse(parse_key, key): _without_login(values[key]) for key in sorted(values)}
    )


def _without_login(value: object) -> object:
    return re.sub(r"://[^/@\s]*:[^/\s]*@", "://", value) if isinstance(value, str) else value
