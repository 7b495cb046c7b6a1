"""A Debian that runs under QEMU's software emulation. conftest.py says how tests use it."""

import base64
import json
import shlex
import socket
import subprocess
import time

from tests.support import Running

from .cache import run

TIMEOUT = 300  # emulation is slow, and the host may be busy
KERNEL_OPTIONS = "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 apparmor=0 mitigations=off"
KERNEL_OPTIONS += " no_timer_check tsc=reliable cryptomgr.notests"
INSTALL = """
python3 -m venv --without-pip /opt/gpumon
cp -a /mnt/host/site-packages /opt/gpumon/lib/python3*/
cd /opt/gpumon
sed '1c#!/opt/gpumon/bin/python3' /mnt/host/site-packages/bin/gpumon >bin/gpumon
printf '#!/bin/sh\\nexec /opt/gpumon/bin/python3 -m pip "$@"\\n' >bin/pip
chmod +x bin/gpumon bin/pip
"""


class Guest:
    """Guest `number` is named node1 or node2, and has the address 192.0.2.1 or 192.0.2.2."""

    def __init__(self, folder, image, disks, number, link_port):
        self.name = f"node{number}"
        self.address = f"192.0.2.{number}"
        self._sessions = 0
        overlay = folder / "overlay.qcow2"
        run("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", image / "disk.img", overlay)
        self._overlay = overlay
        self._socket, far_end = socket.socketpair()
        self._replies = self._socket.makefile()
        link = "listen" if number == 1 else "connect"
        options = [
            ("-accel", "tcg"),
            ("-m", "2048"),
            ("-display", "none"),
            ("-serial", "stdio"),
            ("-kernel", image / "vmlinuz"),
            ("-initrd", image / "initrd.img"),
            ("-append", f"{KERNEL_OPTIONS} systemd.hostname={self.name}"),
            ("-drive", f"file={overlay},if=virtio,cache=unsafe"),
            *(("-drive", f"file={disk},if=virtio,format=raw,readonly=on") for disk in disks),
            ("-device", "virtio-rng-pci"),
            ("-device", "virtio-serial-pci"),
            ("-chardev", f"socket,id=agent,fd={far_end.fileno()}"),
            ("-device", "virtserialport,chardev=agent"),
            # The only network is a cable to the other guest.
            ("-netdev", f"socket,id=link,{link}=127.0.0.1:{link_port}"),
            ("-device", f"virtio-net-pci,netdev=link,romfile=,mac=52:54:00:00:00:0{number}"),
        ]
        command = ["setpriv", "--pdeathsig", "KILL"]  # the guest ends even if pytest is killed
        command += ["nice", "-n", "10", "qemu-system-x86_64", "-nodefaults"]
        command += [str(word) for option in options for word in option]
        with far_end:
            self._qemu = Running(command, folder / "console.log", pass_fds=[far_end.fileno()])

    def wait_for_boot(self):
        assert self._reply(TIMEOUT) == "booted"
        self.run("systemctl is-system-running --wait", check=False)

    def reboot(self):
        """Reboot in order. The GPUs are new afterwards, without processes or faults."""
        self.run("systemd-run --on-active=1 --timer-property=AccuracySec=1ms systemctl reboot")
        self.wait_for_boot()

    def close(self):
        if self._qemu.alive:
            self._qemu.kill()
        self._replies.close()
        self._socket.close()
        self._overlay.unlink(missing_ok=True)

    def run(self, command, user="root", check=True, input="", timeout=TIMEOUT):
        """Run a script with `bash -e` in the user's home, and return a CompletedProcess."""
        __tracebackhide__ = True
        status, stdout, stderr = self._ask("run", command, user, input, timeout, timeout=timeout)
        transcript = f"{user}@{self.name}$ {command}\n{stdout}{stderr}[status {status}]"
        print(transcript)  # pytest shows this if the test failed
        assert status is not None, f"no end after {timeout} s: {transcript}"
        assert status == 0 or not check, transcript
        return subprocess.CompletedProcess(command, status, stdout, stderr)

    def json(self, command, user="root", check=True):
        __tracebackhide__ = True
        return json.loads(self.run(command, user, check).stdout)

    def start(self, command, user):
        """Start a program in a cgroup like a login's, and return its PID once it runs."""
        self._sessions += 1
        uid = self.run(f"id -u {user}").stdout.strip()
        scope = f"--scope --slice user-{uid}.slice --unit session-{self._sessions}"
        script = f"""
            cd ~{user}
            HOME=$PWD USER={user} systemd-run --quiet {scope} --uid {user} --gid {user} \\
                {command} &>/tmp/session-{self._sessions}.log &
            while [ "$(cat /proc/$!/comm)" = bash ] || grep -q systemd-run /proc/$!/comm; do
                sleep 0.1
            done
            echo $!
        """
        return int(self.run(script).stdout)

    def read(self, path):
        return base64.b64decode(self._ask("read", path)).decode()

    def write(self, path, content, mode=0o644):
        """Write text or bytes to a file that root owns, and make its folders."""
        data = content.encode() if isinstance(content, str) else content
        self._ask("write", path, base64.b64encode(data).decode(), mode)

    def install(self):
        """Put the working tree into /opt/gpumon as pip would, but with the host's work."""
        self.run(INSTALL)

    def driver(self, code):
        """Run Python that controls the stand-in, and return the value of an expression.

        It knows `driver`, `gpus` and `Process` of tests/standin, and `new_gpus(*profiles)`.
        """
        return self._ask("control", code)

    def log_xid(self, gpu, code):
        """Write an Xid to the real kernel log, in the words of NVIDIA's kernel module."""
        bus = self.driver(f"gpus[{gpu}].pci_bus")
        line = f"<4>NVRM: Xid (PCI:0000:{bus:02x}:00): {code}, pid=1, name=job"
        self.run(f"echo {shlex.quote(line)} >/dev/kmsg")

    def wait_for(self, condition, timeout=TIMEOUT):
        """Wait until a function returns something true, or until a script of root's succeeds."""
        __tracebackhide__ = True
        deadline = time.monotonic() + timeout
        while True:
            if callable(condition):
                result = condition()
            else:
                result = self.run(condition, check=False).returncode == 0
            if result:
                return result
            assert time.monotonic() < deadline, f"still {result!r} after {timeout} s: {condition}"
            time.sleep(1)

    def journal(self):
        """The end of the journal, or of the console if the guest does not answer."""
        try:
            return self._ask("run", "journalctl --no-pager --lines 120", "root", "", 60)[1]
        except (AssertionError, OSError, ValueError):
            return self._qemu.output()[-5000:]

    def _ask(self, *request, timeout=60):
        self._socket.sendall(json.dumps(request).encode() + b"\n")
        return self._reply(timeout + 60)

    def _reply(self, timeout):
        self._socket.settimeout(timeout)
        try:
            reply = json.loads(self._replies.readline())
        except BaseException as error:
            self._qemu.kill()  # a late reply would be taken for that of the next request
            error.add_note(f"The console of {self.name}:\n{self._qemu.output()[-5000:]}")
            raise
        assert "error" not in reply, reply["error"]
        return reply["result"]
