"""A disk that a test can fill, with no privileges. For use in a driver, whose whole process it changes."""

import contextlib
import ctypes
import os
import resource
import shutil
from pathlib import Path

import psutil

_NEW_USER, _NEW_MOUNTS = 0x10000000, 0x20000
BYTES = 16 << 20


class SmallDisk:
    """A tmpfs that only this process and its children see. Where the kernel or a container allows none, a limit on
    the size of a file stands in: writes then fail at the same places, with EFBIG for ENOSPC."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir()
        self.is_real = _mount(self.folder)
        self.message = "No space left on device" if self.is_real else "File too large"

    @contextlib.contextmanager
    def with_room(self, nbytes):
        filler = self.folder / "filler"
        if self.is_real:
            filler.write_bytes(bytes(max(shutil.disk_usage(self.folder).free - nbytes, 0)))
        else:
            _limit_files(nbytes)
        try:
            yield
        finally:
            filler.unlink() if self.is_real else _limit_files(resource.RLIM_INFINITY)


def _mount(folder):
    libc, user, group = ctypes.CDLL(None), os.getuid(), os.getgid()
    if (
        os.environ.get("SPARK_ML_DATA_NO_TMPFS")
        or not hasattr(libc, "unshare")
        or libc.unshare(_NEW_USER | _NEW_MOUNTS)
    ):
        return False
    try:
        for name, text in {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}.items():
            Path("/proc/self", name).write_text(text)
    except PermissionError:
        return False
    return libc.mount(b"none", bytes(folder), b"tmpfs", 0, f"size={BYTES}".encode()) == 0


def _limit_files(nbytes):
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.rlimit(resource.RLIMIT_FSIZE, (nbytes, resource.RLIM_INFINITY))
