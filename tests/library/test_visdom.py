import socket

import pytest

from gpumon.model.errors import UsageError
from gpumon.visdom import log_context
from tests.library.test_file import our_threads
from tests.support import free_port, wait_for
from tests.visdom_server import VisdomServer

FIRST, SECOND = "0: NVIDIA H100 80GB HBM3", "1: NVIDIA H100 80GB HBM3"


@pytest.fixture
def visdom(tmp_path):
    with VisdomServer(tmp_path / "visdom") as server:
        yield server


def usage(server, name=FIRST):
    return server.traces("GPU Usage").get(name, {}).get("y", [])


@pytest.mark.frameworks
def test_the_four_windows_are_live_and_unknown_is_a_gap(driver, visdom):
    driver.gpus[1].set(temperature=None)
    with log_context(visdom.url, 0.05) as watched:
        wait_for(lambda: 87 in usage(visdom))
        driver.gpus[0].set(utilization=12)
        wait_for(lambda: 12 in usage(visdom))
        driver.gpus[1].fail(15)
    windows = visdom.windows()
    assert list(windows) == ["GPU Usage", "GPU Memory", "GPU Temperature (in °C)", "CPU/RAM Usage"]
    assert {(window["width"], window["height"]) for window in windows.values()} == {(600, 500)}
    memory = visdom.traces("GPU Memory")[FIRST]
    assert memory["x"] == list(range(len(memory["y"])))
    assert memory["y"][0] == pytest.approx(25.11, abs=0.01)
    temperatures = visdom.traces("GPU Temperature (in °C)")
    assert (set(temperatures[FIRST]["y"]), set(temperatures[SECOND]["y"])) == ({61}, {None})
    assert (usage(visdom, SECOND)[0], usage(visdom, SECOND)[-1]) == (80, None)
    host = visdom.traces("CPU/RAM Usage")
    assert list(host) == ["cpu", "ram"]
    assert 0 < host["ram"]["y"][0] <= 100
    assert watched.energy_joules > 0
    assert not our_threads()


@pytest.mark.frameworks
def test_the_command_draws_in_the_environment_of_the_url(driver, visdom, gpumon):
    result = gpumon("--visdom", f"{visdom.url}/env/night run", "--duration", 0.1)
    assert result.returncode == 0, result.stderr
    assert visdom.traces("GPU Usage", "night run")[FIRST]["y"][0] == 87
    assert not visdom.windows()


@pytest.mark.frameworks
def test_a_server_that_starts_late_gets_everything(driver, tmp_path, caplog):
    server = VisdomServer(tmp_path / "visdom")
    try:
        with log_context(server.url, 0.05):
            wait_for(lambda: caplog.messages)
            driver.gpus[0].set(utilization=12)
            server.start()
            wait_for(lambda: 12 in usage(server))
        trace = server.traces("GPU Usage")[FIRST]
    finally:
        server.kill()
    assert (trace["y"][0], trace["x"]) == (87, list(range(len(trace["y"]))))
    assert len(caplog.messages) == 1


def test_a_dead_server_gives_one_warning(driver, caplog):
    with log_context(f"127.0.0.1:{free_port()}") as watched:
        pass
    (warning,) = caplog.messages
    assert "Connection refused" in warning
    assert "did not reach Visdom" in watched.problems[-1]
    assert not our_threads()


def test_a_server_that_never_answers_is_left_at_the_deadline(driver, caplog):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        with log_context(f"127.0.0.1:{silent.getsockname()[1]}") as watched:
            pass
        wait_for(lambda: not our_threads(), timeout=3)
    assert watched.partial
    assert len(caplog.messages) == 1


def test_another_kind_of_server_is_named_as_such(driver, influx, caplog):
    with log_context(influx.url):
        pass
    assert "HTTP 404. Check the address" in caplog.messages[0]


@pytest.mark.parametrize("url", ["ftp://127.0.0.1", "http://me:hunter2@127.0.0.1"])
def test_a_wrong_url_raises_at_once_and_is_not_repeated(url):
    with pytest.raises(UsageError) as caught, log_context(url):
        pytest.fail("the block ran")
    assert "hunter2" not in str(caught.value)
