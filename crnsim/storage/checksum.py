"""A CRC-32 trailer after the end of an HDF5 file. HDF5 can hang or crash on a corrupt file, so this is checked first.

Other readers ignore the trailer, and HDF5 drops it when a program edits the file.
"""

import os
import zlib
from typing import IO

# The padding keeps one bad sector from corrupting both the checksum and the data before it.
_PADDING = bytes(4_096)
_MAGIC = b"crnsim crc32 "
_DIGIT_COUNT = 8
_CHUNK_BYTES = 2**22
# Excluded from the CRC: HDF5 sets a flag in the superblock while the file is open, and has its own checksum for it.
_SUPERBLOCK_BYTES = 48


def _compute_crc(file: IO[bytes], end_offset: int) -> bytes:
    """Compute the CRC-32 of the bytes between the superblock and `end_offset`, as ASCII hexadecimal digits."""
    file.seek(_SUPERBLOCK_BYTES)
    crc = 0
    for start in range(_SUPERBLOCK_BYTES, end_offset, _CHUNK_BYTES):
        crc = zlib.crc32(file.read(min(_CHUNK_BYTES, end_offset - start)), crc)
    return f"{crc:08x}".encode()


def build_trailer(file: IO[bytes]) -> bytes:
    """Build the checksum trailer to append to a complete HDF5 file, and leave `file` positioned at its end."""
    return _PADDING + _MAGIC + _compute_crc(file, file.seek(0, os.SEEK_END))


def is_corrupt(file: IO[bytes]) -> bool:
    """Return whether `file` ends in a checksum trailer that does not match its content."""
    file_size = file.seek(0, os.SEEK_END)
    magic_offset = file.seek(max(0, file_size - len(_MAGIC) - _DIGIT_COUNT))
    tail = file.read()
    return tail.startswith(_MAGIC) and tail[len(_MAGIC) :] != _compute_crc(file, magic_offset - len(_PADDING))
