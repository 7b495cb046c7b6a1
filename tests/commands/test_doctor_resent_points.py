"""What doctor says of a VictoriaMetrics that runs with its default flags."""

import pytest

from gpumon.commands.doctor_store import check_store
from tests.servers import VictoriaServer
from tests.stores import Store


@pytest.mark.parametrize("dedup", [False, True])
def test_doctor_names_a_server_that_keeps_a_resent_point(tmp_path, dedup):
    with VictoriaServer(tmp_path / "vm", dedup) as server:
        checks = check_store(Store(tmp_path, server).doctors_settings())
        assert any("sent twice" in check.text for check in checks) != dedup
