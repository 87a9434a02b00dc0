"""Learns from Linux which folders a turn has touched, so that its closing scan skips the rest."""

import ctypes
import os
import struct
import sys
import threading
from contextlib import suppress

# IN_MODIFY, IN_ATTRIB, IN_CLOSE_WRITE, IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE, IN_DELETE
CHANGES = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200
OVERFLOW = -1
EVENT = struct.Struct("iIII")
# All of the user's programs share a limit on watches, which may be as low as 8,192.
MAX_FOLDERS = 4000
# Fewer files are scanned in a few milliseconds, and a scan misses nothing.
MIN_FILES = 2000
# On others, such as NFS or FUSE, files change without this kernel's knowledge.
LOCAL_FILE_SYSTEMS = {
    0xEF53,  # ext2, ext3, ext4
    0x58465342,  # XFS
    0x9123683E,  # Btrfs
    0xF2F52010,  # F2FS
    0x2FC12FC1,  # ZFS
    0x01021994,  # tmpfs
    0x794C7630,  # overlay
}

Identity = tuple[int, int]
"""A folder's device and inode."""


class Lookout:
    """It only vouches for folders that were quiet. Where it cannot watch, it vouches for none."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._folders: dict[int, Identity] = {}
        self._local_devices: dict[int, bool] = {}
        self._queue = -1
        if sys.platform == "linux":
            self._queue = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    def watch(self, descriptor: int, status: os.stat_result) -> None:
        """Called before the folder is read, so that no change falls between the two."""
        if self._queue < 0 or len(self._folders) >= MAX_FOLDERS:
            return
        if self._is_local(descriptor, status.st_dev):
            path = b"/proc/self/fd/%d" % descriptor
            if (number := self._libc.inotify_add_watch(self._queue, path, CHANGES)) >= 0:
                self._folders[number] = status.st_dev, status.st_ino

    def _is_local(self, descriptor: int, device: int) -> bool:
        if device not in self._local_devices:
            statfs = (ctypes.c_ulong * 32)()  # its first field is the file system's type
            self._libc.fstatfs(descriptor, statfs)
            self._local_devices[device] = statfs[0] in LOCAL_FILE_SYSTEMS
        return self._local_devices[device]

    def quiet(self) -> frozenset[Identity]:
        with suppress(BlockingIOError):
            while self._folders:
                events, start = os.read(self._queue, 65_536), 0
                while start < len(events):
                    number, _, _, length = EVENT.unpack_from(events, start)
                    start += EVENT.size + length
                    self._folders.pop(number, None)
                    if number == OVERFLOW:
                        self._folders.clear()
        return frozenset(self._folders.values())

    def close(self) -> None:
        if self._queue >= 0:  # closing waits for the kernel, for many milliseconds
            threading.Thread(target=os.close, args=(self._queue,), daemon=True).start()
        self._queue, self._folders = -1, {}
