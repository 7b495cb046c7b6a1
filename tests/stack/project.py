"""A copy of the stack's files, away from the developer's .env, read by the real Compose."""

import json
import os
import shutil
import subprocess

import pytest

from tests.support import ROOT, program


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.compose = program("docker-compose")
        if self._run("version", "--short").startswith("1."):
            pytest.skip("docker-compose is version 1; the stack needs 2.24.4 or later")
        for path in (*ROOT.glob("docker-compose*.yml"), ROOT / "Makefile"):
            shutil.copy(path, folder)
        (folder / "scripts").mkdir()
        shutil.copy(ROOT / "scripts/stack.py", folder / "scripts")

    def configure(self, **settings):
        (self.folder / ".env").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))

    def config(self, override=None):
        files = ["-f", "docker-compose.yml", "-f", f"docker-compose.{override}.yml"]
        return json.loads(self._run(*files * bool(override), "config", "--format", "json"))

    def services(self, override=None):
        return self.config(override)["services"]

    def _run(self, *arguments):
        return subprocess.check_output(
            [self.compose, *arguments], cwd=self.folder, env={"PATH": os.defpath}, text=True
        )
