import pytest

from tests.stores import Store


@pytest.fixture
def history(tmp_path):
    """For what does not depend on the kind of store."""
    return Store(tmp_path)
