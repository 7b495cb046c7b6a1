"""A message, and what several become when they are sent together."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

Level = Literal["success", "info", "warning", "failure"]  # as Apprise names them

STORM = 5  # more messages than this become a summary
MAX_LISTED = 20
_LEVELS: tuple[Level, ...] = ("success", "info", "warning", "failure")


class Message(NamedTuple):
    topic: str
    place: str
    text: str  # its first line stands alone
    level: Level
    link: str | None = None
    user: str | None = None  # who may be told directly

    @property
    def title(self) -> str:
        return f"{self.topic}: {self.place}" if self.place else self.topic

    @property
    def body(self) -> str:
        return f"{self.text}\n{self.link}" if self.link else self.text


def as_one(messages: Sequence[Message], link: str | None) -> Message:
    if len(messages) == 1:
        return messages[0]
    topics = Counter(message.topic for message in messages).most_common()
    title = ", ".join(f"{topic} ({count:,})" for topic, count in topics)
    level = max((message.level for message in messages), key=_LEVELS.index)
    if len(messages) <= STORM:
        return Message(title, "", "\n\n".join(message.body for message in messages), level)
    # One of each topic in full, for its advice; of the others, what happened where.
    examples = {message.topic: message for message in reversed(messages)}
    others = [message for message in messages if message is not examples[message.topic]]
    others.sort(key=lambda message: -_LEVELS.index(message.level))
    lines = [message.text.partition("\n")[0] for message in others[:MAX_LISTED]]
    if len(others) > MAX_LISTED:
        lines.append(f"And {len(others) - MAX_LISTED:,} more.")
    texts = [*(examples[topic].text for topic, _ in topics), "\n".join(lines)]
    return Message(title, "", "\n\n".join(texts), level, link)
