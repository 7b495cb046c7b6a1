"""Sends one message at once, for commands that end too soon to keep an outbox."""

import threading
import time
from collections.abc import Sequence

from gpumon.alerts.messages import Message
from gpumon.alerts.receivers import Receiver
from gpumon.model.errors import Failure

SEND_SECONDS, RETRY_SECONDS = 10.0, 2.0


def send_now(receivers: Sequence[Receiver], message: Message) -> dict[Receiver, str]:
    """Sends to all receivers in parallel, and tries again for up to SEND_SECONDS.

    A further try leaves out the targets that have the message.
    Returns the problem of each receiver that did not accept the message.
    """
    problems = {each: f"{each.name} did not answer in {SEND_SECONDS:g} s." for each in receivers}
    deadline = time.monotonic() + SEND_SECONDS

    def send(receiver: Receiver) -> None:
        receipts: set[str] = set()
        while True:
            try:
                receiver.send(message, receipts, receipts.add)
            except Failure as error:
                problems[receiver] = str(error)
            else:
                del problems[receiver]
                return
            if time.monotonic() + RETRY_SECONDS > deadline:
                return
            time.sleep(RETRY_SECONDS)

    threads = [threading.Thread(target=send, args=[each], daemon=True) for each in receivers]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return dict(problems)
