import json
from pathlib import Path

import pytest

from tests.releases.recorded import releases, unpack


@pytest.fixture(params=releases("lab.tar.xz"), ids=lambda folder: folder.name)
def said(request):
    """What the release said of the files that `lab.py` describes. They are unpacked."""
    unpack(request.param / "lab.tar.xz")
    return json.loads(Path("lab.json").read_text())
