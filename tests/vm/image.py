"""Build the guest's Debian from the host's apt sources. This needs root."""

import hashlib
import platform
import shutil
from pathlib import Path

from .cache import cached, run

RECIPE = Path(__file__).with_name("prepare-image")
PACKAGES = """
    systemd systemd-sysv dbus udev kmod linux-image-cloud-amd64 tiny-initramfs
    python3 python3-venv procps iproute2 adduser sudo curl ca-certificates git
    slurmctld slurmd slurm-client munge docker.io
"""
# The guest's own apt source offers these. They are not installed.
OFFERED = "influxdb influxdb-client"
LEFT_OUT = ["/usr/share/doc/*", "/usr/share/man/*", "/usr/share/locale/*"]


def debian(target, packages, *options):
    """Install a minimal Debian of the host's release into a folder or a .tar file."""
    apt = Path("/etc/apt")
    sources = [*apt.glob("sources.list"), *apt.glob("sources.list.d/*.list")]
    sources += apt.glob("sources.list.d/*.sources")
    run(
        "mmdebstrap",
        "--variant=minbase",
        f"--include={','.join(packages.split())}",
        *(f"--aptopt={file}" for file in sorted(apt.glob("apt.conf.d/*")) if _is_access(file)),
        *(f"--dpkgopt=path-exclude={pattern}" for pattern in LEFT_OUT),
        *options,
        release(),
        target,
        *sources,
    )


def image():
    """Return the folder that holds disk.img, vmlinuz and initrd.img."""
    return cached("image", (release(), Path(__file__).read_text(), RECIPE.read_text()), _build)


def release():
    return platform.freedesktop_os_release()["VERSION_CODENAME"]


def _is_access(file):
    """Whether a file of apt's settings says how to reach the sources, such as through a proxy."""
    return file.read_text().lstrip().startswith("Acquire::")


def _build(folder):
    root = folder / "root"
    download = f"APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get download {OFFERED}"
    debian(root, PACKAGES, f'--customize-hook=mkdir "$1/srv/apt" && cd "$1/srv/apt" && {download}')
    _index_packages(root / "srv/apt")
    run("chroot", root, "sh", "-eu", input=RECIPE.read_text())
    for name in ("vmlinuz", "initrd.img"):
        shutil.copy(next(root.glob(f"boot/{name}-*")), folder / name)
    run("mke2fs", "-q", "-t", "ext4", "-d", root, folder / "disk.img", "6G")
    shutil.rmtree(root)


def _index_packages(folder):
    entries = [
        f"{run('dpkg-deb', '--field', deb)}Filename: ./{deb.name}\nSize: {deb.stat().st_size}\n"
        f"SHA256: {hashlib.sha256(deb.read_bytes()).hexdigest()}\n"
        for deb in sorted(folder.glob("*.deb"))
    ]
    (folder / "Packages").write_text("\n".join(entries))
