"""A real Visdom server on loopback, from the environment that scripts/install-visdom makes."""

import json

import pytest

from tests.servers import Server
from tests.support import ROOT

PYTHON = ROOT / ".tools/visdom/bin/python"
# Visdom's own command would first download scripts from the internet.
START = """
import sys
from visdom.server.run_server import start_server
start_server(port=int(sys.argv[1]), bind_local=True, base_url="", env_path=sys.argv[2])
"""


class VisdomServer(Server):
    def windows(self, environment="main"):
        """Each window by its title."""
        body = json.dumps({"eid": environment, "win": None})
        windows = json.loads(self.request("POST", "/win_data", body))
        return {window["title"]: window for window in windows.values()}

    def traces(self, title, environment="main"):
        window = self.windows(environment).get(title)
        return {trace["name"]: trace for trace in window["content"]["data"]} if window else {}

    def _command(self):
        if not PYTHON.exists():
            pytest.skip("Visdom is not installed (run scripts/install-visdom)")
        return [PYTHON, "-c", START, str(self.port), self.folder]

    def _answers(self):
        try:
            return self.windows() is not None
        except OSError:
            return False
