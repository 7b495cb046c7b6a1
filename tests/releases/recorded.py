"""Opens the files of the recorded releases.

`surface.json` lists what a release added to the earlier ones.
`data.tar.xz` has a history, a spool and a log, and `answers.json` what the release said of them.
`lab.tar.xz` has what `lab.py` describes. The first release has none.
"""

import json
import tarfile
from pathlib import Path


def releases(having="surface.json"):
    return sorted(path.parent for path in Path(__file__).parent.glob(f"*/{having}"))


def surface_of(release):
    return json.loads((release / "surface.json").read_text())


def ever_offered(part):
    """The names that any release lists in this part of its surface."""
    return {name for release in releases() for name in surface_of(release).get(part, ())}


def unpack(archive):
    """Into the working folder."""
    with tarfile.open(archive) as files:
        files.extractall(filter="data")
