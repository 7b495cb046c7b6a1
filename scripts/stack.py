"""Starts and removes the Compose stack, for the Makefile."""

import argparse
import base64
import contextlib
import http.client
import ipaddress
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

from dotenv import dotenv_values

from gpumon.config import envfile, parsing
from gpumon.config.exposure import is_loopback
from gpumon.model.errors import Failure, UsageError
from gpumon.sources.nvidia.driver import has_gpu

DEMO = ("-p", "gpumon-demo", "-f", "docker-compose.yml", "-f", "docker-compose.demo.yml")
UP = ("up", "--detach", "--wait", "--remove-orphans")
NO_GPU = "There is no NVIDIA GPU here, so only the servers run. `make demo` simulates some."
EXAMPLE_PASSWORDS = ("pw", "password")
# InfluxDB's image puts these into a shell command and a query as they are.
NAME = (r"[A-Za-z_]\w*", "letters, digits and _, with no digit first")
PASSWORD = (r"[^\s'\"\\*?\[]+", "no space, quote, backslash, *, ? or [")
# Only these are deleted from a folder of the user's, which may hold other things.
DATA = {
    "influxdb": ("/var/lib/influxdb", ("data", "meta", "wal")),
    "grafana": ("/var/lib/grafana", ("grafana.db", "plugins", "unified-search")),
}


def compose(*arguments, **options):
    return docker("compose", *arguments, **options)


def docker(*arguments, capture=False, **variables):
    if not shutil.which("docker"):
        raise Failure("The stack needs Docker with Compose. `make start` works without them.")
    done = subprocess.run(
        ["docker", *arguments],
        env=os.environ | variables,
        stdout=subprocess.PIPE if capture else None,
        text=True,
    )
    if done.returncode:
        raise Failure("Docker Compose failed; see above, and Trouble in docs/dashboards.md.")
    return done.stdout


def read_config(*project):
    text = compose(*project, "config", "--format", "json", capture=True)
    return json.loads(text.replace("$$", "$"))


def read_services(*project):
    return read_config(*project)["services"]


def data_folders(services):
    """The user's folders that the servers have in place of volumes."""
    return {
        name: volume["source"]
        for name, (target, _) in DATA.items()
        for volume in services.get(name, {}).get("volumes", [])
        if volume["type"] == "bind" and volume["target"] == target
    }


def has_data(*project):
    config, existing = read_config(*project), docker("volume", "ls", "--quiet", capture=True)
    folders = filter(os.path.exists, data_folders(config["services"]).values())
    return any(each["name"] in existing.split() for each in config["volumes"].values()) or any(
        not os.access(folder, os.R_OK) or os.listdir(folder) for folder in folders
    )


def choose_passwords(settings):
    """Adds a random password to .env for each that is not set, before the servers' first start."""
    path = Path(".env")
    given = dotenv_values(path) | dict(os.environ)
    unset = [key for key in settings if key.endswith("PASSWORD") and not given.get(key)]
    if not unset or has_data():
        return
    # The gpumon command needs the database and the user too.
    lines = {key: settings[key] for key in ("INFLUXDB_DB", "INFLUXDB_USER") if not given.get(key)}
    lines |= {key: secrets.token_hex(16) for key in unset}
    try:
        path.touch(0o600)
        path.chmod(0o600)
        with path.open("a") as file:
            file.write("".join(f"\n{key}={value}" for key, value in lines.items()) + "\n")
    except OSError as error:
        raise Failure(f"Cannot save passwords in .env: {error.strerror}. Set them there.") from None
    print("The servers get random passwords. They are in .env; keep that file.")
    if has_data(*DEMO):
        print("The demo's servers have the old passwords, so its simulated data is deleted.")
        compose(*DEMO, "down", "--remove-orphans", "--volumes")


def settings_of(services):
    """The values that the services got, by their names in .env."""
    agent, grafana = (services[name]["environment"] for name in ("gpumon", "grafana"))
    return {
        "INFLUXDB_DB": agent["GPUMON_DATABASE"],
        "INFLUXDB_USER": agent["GPUMON_USERNAME"],
        "INFLUXDB_USER_PASSWORD": agent["GPUMON_PASSWORD"],
        "INFLUXDB_READ_USER_PASSWORD": grafana["GPUMON_READER_PASSWORD"],
        "GF_SECURITY_ADMIN_PASSWORD": grafana["GF_SECURITY_ADMIN_PASSWORD"],
        "GPUMON_SERIES_NAME": agent["GPUMON_SERIES_NAME"],
    }


def check(settings):
    for key, value in settings.items():
        pattern, allowed = PASSWORD if key.endswith("PASSWORD") else NAME
        if key.startswith("INFLUXDB") and not re.fullmatch(pattern, value, re.ASCII):
            raise UsageError(f"{key} would break the database's first start. Use {allowed}.")
    if settings["INFLUXDB_USER"] == "grafana":
        raise UsageError("INFLUXDB_USER: grafana is the read-only user. Choose another name.")
    try:
        parsing.series_name(settings["GPUMON_SERIES_NAME"])
    except ValueError as error:
        raise UsageError(f"GPUMON_SERIES_NAME: {error}.") from None


def refuse_two_readings(settings):
    """The gpumon command reads .env too, and must get the password that the server is given."""
    if "INFLUXDB_USER_PASSWORD" in os.environ or not os.path.isfile(".env"):
        return
    password, origin = envfile.from_file(Path(".env"), ()).get("password", (None, None))
    if password not in (None, settings["INFLUXDB_USER_PASSWORD"]):
        raise UsageError(
            f"{origin}: Compose and gpumon would read it differently. Put it in single quotes."
        )


def is_open(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    return not all(ipaddress.ip_address(p.get("host_ip", "0.0.0.0")).is_loopback for p in ports)


def refuse_unguarded_pages(services):
    given = services["web"]["environment"]
    is_meant = given.get("GPUMON_WEB_PASSWORD") or given.get("GPUMON_WEB_OPEN") == "true"
    is_published = is_open({"web": services["web"]})
    if not is_meant and (is_published or is_behind_proxy(services)):
        raise UsageError(
            f"{'WEB_ADDRESS' if is_published else 'GPUMON_WEB_URL'} opens the pages to other"
            " machines. In .env, set GPUMON_WEB_PASSWORD, or GPUMON_WEB_OPEN=true if anyone may"
            " see them."
        )


def is_behind_proxy(services):
    try:
        return not is_loopback(parsing.web_address(pages_url(services)).hostname)
    except ValueError as error:
        raise UsageError(f"GPUMON_WEB_URL: {error}.") from None


def refuse_example_passwords(settings):
    passwords = {key: value for key, value in settings.items() if key.endswith("PASSWORD")}
    if weak := [key for key, value in passwords.items() if value.lower() in EXAMPLE_PASSWORDS]:
        raise UsageError(
            "BIND_ADDRESS opens the servers to other machines, but an example password is in use."
            f" In .env, set {', '.join(weak)}."
        )


def refuse_old_passwords(services, settings):
    """The servers keep the passwords of their first start, whatever .env says now."""
    logins = [
        (
            "influxdb",
            "/query?q=SHOW+DATABASES",
            settings["INFLUXDB_USER"],
            "INFLUXDB_USER_PASSWORD",
        ),
        ("influxdb", "/query?q=SHOW+DATABASES", "grafana", "INFLUXDB_READ_USER_PASSWORD"),
        ("grafana", "/api/user", "admin", "GF_SECURITY_ADMIN_PASSWORD"),
    ]
    stale = [
        key
        for name, path, user, key in logins
        if name in services and not accepts(port_of(services[name]), path, user, settings[key])
    ]
    if stale:
        raise Failure(
            f"The servers do not accept {', '.join(stale)}: they keep the passwords of their first"
            " start, so they stay closed to other machines. See Passwords in docs/dashboards.md."
        )


def accepts(port, path, user, password):
    login = base64.b64encode(f"{user}:{password}".encode()).decode()
    try:
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", port, timeout=30)
        ) as server:
            server.request("GET", path, headers={"Authorization": f"Basic {login}"})
            return server.getresponse().status == 200
    except (OSError, http.client.HTTPException) as error:
        raise Failure(f"Cannot check the password on port {port}: {error}. Try again.") from None


def port_of(service):
    return int(service["ports"][0]["published"])


def dashboard_url(services):
    grafana = services["grafana"]
    address = ipaddress.ip_address(grafana["ports"][0].get("host_ip", "0.0.0.0"))
    host = f"[{address}]" if address.version == 6 else address
    series = quote(grafana["environment"]["GPUMON_SERIES_NAME"], safe="")
    host = "localhost" if address.is_unspecified else host
    page = "fleet" if grafana["environment"]["GPUMON_STORE"] == "influxdb" else "fleet-promql"
    return f"http://{host}:{port_of(grafana)}/d/gpumon-{page}?var-series={series}"


def pages_url(services):
    return services["web"]["environment"]["GPUMON_WEB_URL"]


def run(servers_only):
    services = read_services()
    settings = settings_of(services)
    check(settings)
    refuse_two_readings(settings)
    servers = [name for name in services if name != "gpumon"]
    refuse_unguarded_pages(services)
    choose_passwords(settings)
    settings = settings_of(read_services())
    if is_open({name: services[name] for name in servers if name != "web"}):
        refuse_example_passwords(settings)
        compose(*UP, *servers, BIND_ADDRESS="127.0.0.1")
        refuse_old_passwords(services, settings)
    if servers_only or not has_gpu():
        compose("stop", "gpumon")
        compose(*UP, *servers)
        print("Only the servers run." if servers_only else NO_GPU)
    else:
        compose(*UP)
    print(f"The pages are at {pages_url(services)}")
    print(f"For Grafana, open {dashboard_url(services)} and log in as admin.")
    if settings["GF_SECURITY_ADMIN_PASSWORD"] == "pw":
        print("The password is pw. To change it, see Passwords in docs/dashboards.md.")
    else:
        print("The password is GF_SECURITY_ADMIN_PASSWORD in .env.")


def demo():
    services = read_services(*DEMO)
    check(settings_of(services))
    compose(*DEMO, *UP)
    print(f"Open {pages_url(services)} or {dashboard_url(services)}")
    print("Their GPUs are simulated; `make stop` ends the demo.")


def down(*options):
    compose("down", "--remove-orphans", *options)
    compose(*DEMO, "down", "--remove-orphans", *options)


def clean():
    services = read_services()
    folders = data_folders(services)
    print("This deletes every stored sample, the spool, and Grafana's users and settings:")
    print("  the Docker volumes of the stack and of the demo")
    for name, folder in folders.items():
        print(f"  {', '.join(DATA[name][1])} in {folder}")
    print("Type yes to delete them: ", end="", flush=True)
    if sys.stdin.readline().strip().lower() != "yes":
        raise Failure("Nothing was deleted.")
    down()
    for name in folders:  # from inside, since the files are root's
        target, entries = DATA[name]
        paths = [f"{target}/{entry}" for entry in entries]
        compose("run", "--rm", "--no-deps", "--entrypoint", "rm", name, "-rf", *paths)
    down("--volumes")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    actions = {
        "run": lambda: run(given.servers_only),
        "demo": demo,
        "stop": down,
        "remove": lambda: down("--rmi", "all"),
        "clean": clean,
    }
    parser.add_argument("action", choices=actions)
    parser.add_argument("--servers_only", "--servers-only", action="store_true")
    given = parser.parse_args()
    try:
        actions[given.action]()
    except (UsageError, Failure) as error:
        print(error, file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
