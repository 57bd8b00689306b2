"""Opening the containers of a SigMF recording: a pair of files, an archive or a collection."""

import io
import json
import tarfile
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

from crnsim.base import limits

_METADATA = ".sigmf-meta"
_DATASET = ".sigmf-data"
_COLLECTION = ".sigmf-collection"
_JSON_ERRORS = (OSError, ValueError, LookupError, TypeError)


def list_recording_files(path: Path) -> list[Path]:
    """List the files that make up the recording at `path`. Any other file is returned alone."""
    if path.suffix == _COLLECTION:
        try:
            return [path, *list_recording_files(_resolve_collection(path))]
        except _JSON_ERRORS:
            return [path]
    if path.suffix not in (_METADATA, _DATASET):
        return [path]
    metadata_path = path.with_suffix(_METADATA)
    try:
        return [metadata_path, path.with_name(json.loads(metadata_path.read_bytes())["global"]["core:dataset"])]
    except _JSON_ERRORS:
        return [metadata_path, path.with_suffix(_DATASET)]


def open_recording(path: Path) -> tuple[Any, int]:
    """Open the one recording at `path`.

    Returns:
        A `sigmf.SigMFFile`, and the byte offset of its dataset within its data file.

    Raises:
        Exception: the recording is damaged, too large or one of several. The type depends on the container.
    """
    import sigmf

    if path.suffix == _COLLECTION:
        path = _resolve_collection(path)
    with warnings.catch_warnings(action="ignore"):
        # The library only warns of a data file that ends within a sample.
        warnings.filterwarnings("error", ".*integer number of samples")
        if path.name.lower().endswith(".sigmf.zip"):
            return _open_zip(path)
        if path.suffix not in (_METADATA, _DATASET) and ".sigmf" in map(str.lower, path.suffixes):
            return _open_tar(path)
        _check_size(sum(file.stat().st_size for file in list_recording_files(path)))
        return sigmf.fromfile(str(path)), 0


def _resolve_collection(path: Path) -> Path:
    """Return the metadata file of a collection's only stream."""
    streams = json.loads(path.read_bytes())["collection"].get("core:streams", [])
    # A stream is an object or, in older files, a [name, hash] pair.
    names = [stream["name"] if isinstance(stream, dict) else stream[0] for stream in streams]
    file_names = [name.removesuffix(_METADATA) + _METADATA for name in names]
    if len(file_names) != 1:
        listed = ", ".join(file_names[:5])
        raise ValueError(f"it is a collection of {len(names)} recordings ({listed}). Set file to one {_METADATA} file.")
    return path.with_name(file_names[0])


def _check_size(byte_count: int) -> None:
    if byte_count > limits.DATA_BYTES:
        raise ValueError(f"it is over the limit of {limits.DATA_BYTES >> 30} GiB. Split it.")


def _open_zip(path: Path) -> tuple[Any, int]:
    with zipfile.ZipFile(path) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()))
        metadata, dataset_name = _select_members(archive.namelist(), archive.read)
        return _attach_buffer(metadata, archive.read(dataset_name)), 0


def _open_tar(path: Path) -> tuple[Any, int]:
    from sigmf import SigMFFile
    from sigmf.hashing import calculate_sha512

    with tarfile.open(path) as archive:
        members = {}
        byte_count = 0
        for member in archive:
            byte_count += member.size
            _check_size(byte_count)
            if member.isfile():
                members[member.name] = member

        def read_member(name: str) -> bytes:
            stream = archive.extractfile(members[name])
            assert stream is not None
            return stream.read()

        metadata, dataset_name = _select_members(list(members), read_member)
        dataset = members[dataset_name]
        is_compressed = not isinstance(archive.fileobj, io.BufferedReader)
        if is_compressed or dataset.issparse():
            return _attach_buffer(metadata, read_member(dataset_name)), 0

    # An uncompressed dataset is read in place.
    checksum = metadata["global"].get("core:sha512")
    if checksum and checksum != calculate_sha512(filename=path, offset=dataset.offset_data, size=dataset.size):
        raise ValueError("its samples do not match core:sha512.")
    recording = SigMFFile(metadata=metadata)
    sample_bytes = _count_sample_bytes(metadata, dataset.size)
    recording.set_data_file(path, skip_checksum=True, offset=dataset.offset_data, size_bytes=sample_bytes)
    return recording, dataset.offset_data


def _select_members(names: list[str], read_member: Callable[[str], bytes]) -> tuple[dict[str, Any], str]:
    """Return the metadata of an archive's only recording, and the member name of its dataset."""
    # macOS stores each file's extended attributes in a member named ._FILE.
    paths = {PurePosixPath(name): name for name in names if not PurePosixPath(name).name.startswith("._")}
    metadata_paths = [path for path in paths if path.suffix == _METADATA]
    if not metadata_paths:
        raise ValueError(f"it holds no {_METADATA} file.")
    if len(metadata_paths) > 1:
        listed = ", ".join(map(str, metadata_paths[:5]))
        raise ValueError(f"it holds {len(metadata_paths)} recordings: {listed}. Unpack it, and name one.")
    metadata = json.loads(read_member(paths[metadata_paths[0]]))
    dataset_path = metadata_paths[0].with_suffix(_DATASET)
    if dataset_path not in paths:
        dataset_path = dataset_path.with_name(metadata["global"].get("core:dataset", dataset_path.name))
    if dataset_path not in paths:
        raise ValueError(f"its dataset, {dataset_path}, is missing from the archive.")
    return metadata, paths[dataset_path]


def _attach_buffer(metadata: dict[str, Any], dataset: bytes) -> Any:
    from sigmf import SigMFFile

    recording = SigMFFile(metadata=metadata)
    recording.set_data_file(data_buffer=io.BytesIO(dataset), size_bytes=_count_sample_bytes(metadata, len(dataset)))
    return recording


def _count_sample_bytes(metadata: dict[str, Any], dataset_bytes: int) -> int:
    header_bytes = sum(capture.get("core:header_bytes", 0) for capture in metadata.get("captures", []))
    return dataset_bytes - header_bytes - metadata["global"].get("core:trailing_bytes", 0)
