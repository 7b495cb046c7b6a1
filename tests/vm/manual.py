"""What the tests of `gpumon setup` share: the manual's commands, and questions to a guest."""

import re

from tests.support import ROOT

SETUP = "/opt/gpumon/bin/gpumon setup"
HOOK_URL = "json://node1:8000/hook"
_HOOK = """
import http.server
class Hook(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        with open("/home/bob/messages", "ab") as file:
            file.write(body + b"\\n")
        self.send_response(200)
        self.end_headers()
http.server.HTTPServer(("", 8000), Hook).serve_forever()
"""


def blocks(page, heading):
    """Return the shell scripts below a heading of a page in docs/."""
    section = (ROOT / f"docs/{page}.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)


def install_with_pip(guest, script, user="root"):
    """Run a script of the manual in a clone of the working tree."""
    clone = "rm -rf clone; git clone --quiet /mnt/host/gpumon clone; cd clone"
    return guest.run(f"{clone}\n{script}", user, timeout=1500)


def start_webhook(guest):
    """Receive the messages for HOOK_URL, each as a line of /home/bob/messages."""
    guest.write("/srv/hook.py", _HOOK)
    guest.run("touch messages", "bob")
    guest.start("python3 /srv/hook.py", "bob")


def run_job(guest):
    """Let alice hold GPU 0 for a while, and return her bill once the job has ended."""
    pid = guest.start("sleep 9999", "alice")
    guest.driver(f"gpus[0].set_processes([Process({pid})])")
    guest.wait_for(lambda: "running" in _job_states(guest))
    guest.driver("gpus[0].set_processes([])")
    guest.run(f"kill {pid}")
    guest.wait_for(lambda: "running" not in _job_states(guest))
    bill = gpu_hours(guest)
    assert bill > 0
    return bill


def gpu_hours(guest, options=""):
    """Return what bob's report bills alice."""
    rows = guest.json(f"gpumon report --json {options}", "bob")["rows"]
    return sum(row["gpu_hours"] for row in rows if row["user"] == "alice")


def hosts(guest):
    """Return the hosts that bob's `top` lists, and that are not silent."""
    listed = guest.json("gpumon top --json", "bob")["hosts"]
    return sorted(host["host"] for host in listed if not host["silent"])


def health(guest):
    """Return the exit status of alice's `gpumon health`."""
    return guest.run("gpumon health", "alice", check=False).returncode


def _job_states(guest):
    return [job["state"] for job in guest.json("gpumon jobs --json", "bob")["jobs"]]


def mode(guest, path):
    return guest.run(f"stat -c %a {path}").stdout.strip()


def exists(guest, path):
    return guest.run(f"ls -d {path}", check=False).returncode == 0


def checksums(guest):
    """Return a listing of every file that setup could change."""
    return guest.run(
        "find /etc /usr/local/bin /opt/gpumon/bin -type f | sort | xargs md5sum"
    ).stdout
