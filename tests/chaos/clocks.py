"""A wall clock for each host, which a fault can step."""

import subprocess
from pathlib import Path

from hosts import Host

SOURCE = Path(__file__).resolve().with_name("clock.c")
LINK = "clock-offset"
LIBRARY = "clock.so"


def install(hosts: list[Host], folder: Path) -> None:
    """Containers do not inherit LD_PRELOAD, so each host gets an /etc that names the library."""
    library, extra = folder / LIBRARY, folder / "etc"
    link = f'-DOFFSET_LINK="{hosts[0].mount_point / LINK}"'
    subprocess.run(["cc", "-shared", "-fPIC", link, "-o", library, SOURCE], check=True)
    extra.mkdir()
    (extra / "ld.so.preload").write_text(f"{library}\n")
    for host in hosts:
        overlay = ["-t", "overlay", "-o", f"lowerdir={extra}:/etc", "etc", "/etc"]
        subprocess.run(host.inside("mount", *overlay), check=True)


def set_offset(host: Host, seconds: int) -> bool:
    """Says whether any of ryarn's processes there goes by that clock."""
    draft = host.disk / f"{LINK}.new"
    draft.symlink_to(str(seconds))
    draft.replace(host.disk / LINK)
    return any(_has_library(process.pid) for process in host.processes())


def _has_library(pid: int) -> bool:
    try:
        return LIBRARY in Path("/proc", str(pid), "maps").read_text()
    except FileNotFoundError, ProcessLookupError:
        return False
