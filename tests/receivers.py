"""A real SMTP server and a webhook, on loopback."""

import contextlib
import email
import email.policy
import http.server
import json
import threading

from aiosmtpd.controller import Controller

from tests.support import free_port

SECRET = "s3cr3t-t0ken"


class Webhook:
    """Answers each request with `status` after `seconds`, but never while `hangs` is set.

    A request for whose JSON `refuses` is true gets 400.
    """

    def __init__(self):
        self.messages, self.tries, self.status, self.hangs = [], 0, 200, False
        self.seconds, self.refuses = 0, lambda message: False
        self._closed, hook = threading.Event(), self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                hook.tries += 1
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if hook.hangs:
                    hook._closed.wait()
                    return
                if (status := 400 if hook.refuses(message) else hook.status) == 200:
                    hook.messages.append(message)
                hook._closed.wait(hook.seconds)
                with contextlib.suppress(ConnectionError):  # the sender has stopped waiting
                    self.send_response(status)
                    self.end_headers()
                    self.wfile.write(b"ok")  # as Slack does

            def log_message(self, *_):
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"json://{self.address}/{SECRET}"
        threading.Thread(target=self._server.serve_forever, args=[0.05]).start()

    @property
    def titles(self):
        return [message["title"] for message in self.messages]

    def close(self):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()


class MailServer:
    """Answers 550 to each address in `unknown`, and notes it in `refused`."""

    def __init__(self):
        self.unknown, self.refused = set(), []
        self.mails = []  # each mail's recipients, subject and text
        self._controller = Controller(self, "127.0.0.1", free_port(), ready_timeout=30)
        self._controller.start()

    def url(self, to):
        return f"mailto://127.0.0.1:{self._controller.port}?from=gpumon@example.org&to={to}"

    def texts(self, address):
        return [text for to, _, text in self.mails if address in to]

    async def handle_RCPT(self, _server, _session, envelope, address, _options):
        if address in self.unknown:
            self.refused.append(address)
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, _server, _session, envelope):
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.mails.append(
            (envelope.rcpt_tos, mail["Subject"], mail.get_body("plain").get_content())
        )
        return "250 OK"

    def close(self):
        self._controller.stop()
