"""Which settings name the same store and series."""

import os
import socket

import psutil
import pytest

from gpumon.config.settings import load_settings
from gpumon.daemon.store_identity import StoreIdentity, own_addresses
from gpumon.model.errors import PartErrors
from tests.support import wait_for

NAMES = {"db": "192.0.2.7", "db.example": "192.0.2.7", "other.example": "192.0.2.8"}


@pytest.fixture(autouse=True)
def name_server(monkeypatch):
    """Answers from a table that the test may change, so that no question leaves the machine."""
    names = dict(NAMES)

    def look_up(name, *_, **__):
        if name not in names:
            raise socket.gaierror
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (names[name], 0))]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return names


def identity(options):
    options = {"host": options} if isinstance(options, str) else options
    return StoreIdentity(load_settings(options), PartErrors())


def is_same(one, other):
    return one.key == other.key and bool(one.hosts & other.hosts)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("localhost", "http://127.0.0.1:8086/"),
        ("localhost", "[::1]"),
        ("localhost", os.uname().nodename),
        ("localhost", {"database": "gpudb"}),
        ("db", "http://me:secret@DB:8086"),
        ("db", "db.example."),
        ("db", "192.0.2.7"),
        ("https://db", "https://db:443"),
        ({"host": "db", "hostname": "a", "state_dir": "a"}, {"host": "db", "gpus": "1"}),
    ],
)
def test_spellings_of_one_store(one, other):
    assert is_same(identity(one), identity(other))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("db", "other.example"),
        ("db", "localhost"),
        ("db", "db:8087"),
        ("db", "http://db"),  # port 80
        ("https://db/a", "https://db/b"),
        ("https://db", "https://db.example"),  # two names of one proxy
        ("db", {"host": "db", "database": "mine"}),
        ("db", {"host": "db", "series_name": "mine"}),
        ("localhost", {}),
        ({"state_dir": "a"}, {"state_dir": "b"}),
        ({"demo": True}, {"series_name": "gpu_measurements_demo"}),
    ],
)
def test_different_stores(one, other):
    assert not is_same(identity(one), identity(other))


def test_the_machines_own_addresses_agree_with_psutil():
    found = [each for interface in psutil.net_if_addrs().values() for each in interface]
    families = (socket.AF_INET, socket.AF_INET6)
    assert own_addresses() == {a.address.partition("%")[0] for a in found if a.family in families}


def test_a_link_to_a_state_folder_is_the_same_history(tmp_path):
    history = identity({"state_dir": "a"})
    (tmp_path / "link").symlink_to("a")
    assert is_same(history, identity({"state_dir": tmp_path / "link"}))


def test_a_name_is_looked_up_again_until_the_name_server_answers(name_server, monkeypatch):
    monkeypatch.setattr("gpumon.daemon.store_identity.LOOKUP_RETRY_SECONDS", 0.01)
    by_name, by_address = identity("late.example"), identity("192.0.2.9")
    assert not is_same(by_name, by_address)
    name_server["late.example"] = "192.0.2.9"
    wait_for(lambda: is_same(by_name, by_address))
