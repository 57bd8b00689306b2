"""The observer that writes per-round traces to a temporary HDF5 file, in constant memory."""

import tempfile
import zlib
from collections.abc import Mapping
from typing import IO

import numpy as np

from crnsim.base.arrays import Array
from crnsim.base.threads import parallel_map
from crnsim.engine.batches import BatchSize
from crnsim.engine.config import RunConfig
from crnsim.engine.records import StepObserver, StepRecord
from crnsim.storage.store import HDF5_FORMAT, DeferredErrorFile, create_array


class TraceWriter(StepObserver):
    """An observer that stores the undefended centre's rounds and every arm's decisions. Use it as a context manager.

    An HDF5 chunk is one step of one batch, so that chunks can be compressed in parallel, outside HDF5.

    Attributes:
        file: the temporary file, which stays open after the context exits.
    """

    def __init__(self, config: RunConfig, arm_names: list[str], size: BatchSize) -> None:
        import h5py

        self.file: IO[bytes] = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115  The result keeps it open.
        self._latched_file = DeferredErrorFile(self.file)
        self._hdf5 = h5py.File(self._latched_file, "w", libver=HDF5_FORMAT)
        self._band_schedule = config.band_schedule
        self._round_count = config.round_count
        self._chunk_rounds = size.step_rounds
        group = self._hdf5.create_group("traces")
        create_array(group, "arm", ("arm",), (len(arm_names),), h5py.string_dtype(), data=arm_names)

        band_axis = {"band": config.band_count} if config.band_count > 1 else {}
        self._datasets = {}
        self._chunks: dict[str, Array] = {}
        for name, (dtype, dataset_axes) in _build_layout(config, len(arm_names)).items():
            axes = band_axis | dataset_axes
            chunk_shape = (size.row_count // config.band_count, size.step_rounds, *axes.values())
            shape = (config.replication_count, config.round_count, *axes.values())
            dimensions = ("replication", "round", *axes)
            self._chunks[name] = np.zeros(chunk_shape, dtype)
            self._datasets[name] = create_array(group, name, dimensions, shape, dtype, chunks=chunk_shape)

    def __enter__(self) -> TraceWriter:
        return self

    def __exit__(self, *exception_info: object) -> None:
        try:
            self._hdf5.close()
        finally:
            self._raise_write_error()

    def observe_step(self, record: StepRecord) -> None:
        rows = record.batch.undefended_slice
        reports = record.build_undefended_reports()
        bands = np.arange(len(reports)) % self._band_schedule.band_count
        sensed_mask = self._band_schedule.get_sensed_mask(bands, record.start, record.round_count)
        if sensed_mask is not None:
            reports = reports.only(sensed_mask)
        attacking = np.zeros(reports.bits.shape, bool)
        for group, actions in record.attacks:
            is_traced = group.networks < rows.stop
            is_attacking = actions.get_attacking_mask()[is_traced].swapaxes(1, 2)
            attacking[group.networks[is_traced, None], :, group.users[is_traced]] |= is_attacking
        values = {
            "busy": record.transmissions.busy[rows],
            "transmitting": record.interferer_on[rows],
            "decisions": np.stack([output.margin > 0 for output in record.outputs.values()], axis=2),
            "reports": reports.codes,
            "attacking": attacking,
            "lied": record.transmissions.get_falsified_mask(rows),
            "energies": reports.energies,
            "abstained": reports.abstained,
        }
        self._write_arrays(record, {name: array for name, array in values.items() if array is not None})

    def _write_arrays(self, record: StepRecord, arrays: Mapping[str, Array]) -> None:
        """Copy a step's (networks * bands, rounds, ...) arrays into the chunks, and write each chunk that fills."""
        if self._band_schedule.band_count > 1:
            arrays = {name: self._band_schedule.split_bands(array).swapaxes(1, 2) for name, array in arrays.items()}
        offset = 0
        while offset < record.round_count:
            chunk_row = (record.start + offset) % self._chunk_rounds
            chunk_start = record.start + offset - chunk_row
            length = min(record.round_count - offset, self._chunk_rounds - chunk_row)
            for name, array in arrays.items():
                self._chunks[name][: len(array), chunk_row : chunk_row + length] = array[:, offset : offset + length]
            offset += length
            if chunk_row + length == self._chunk_rounds or record.start + offset == self._round_count:
                self._write_chunks(list(arrays), record.batch.replication_slice.start, chunk_start)

    def _write_chunks(self, names: list[str], first_replication: int, first_round: int) -> None:
        origin = (first_replication, first_round, 0, 0)
        compressed_chunks = parallel_map(_compress_chunk, [self._chunks[name] for name in names])
        for name, data in zip(names, compressed_chunks, strict=True):
            self._datasets[name].id.write_direct_chunk(origin[: self._chunks[name].ndim], data)
        self._raise_write_error()

    def _raise_write_error(self) -> None:
        """Raise the OSError of any failed write, with the temporary directory as its file name."""
        try:
            self._latched_file.raise_deferred_error()
        except OSError as error:
            raise OSError(error.errno, error.strerror, f"the traces in {tempfile.gettempdir()}") from None


def _build_layout(config: RunConfig, arm_count: int) -> dict[str, tuple[type, dict[str, int]]]:
    """Return each dataset's dtype and the sizes of its axes after replication, round and band."""
    user_axis = {"user": config.user_count}
    layout: dict[str, tuple[type, dict[str, int]]] = {
        "busy": (bool, {}),
        "transmitting": (bool, {}),
        "decisions": (bool, {"arm": arm_count}),
        "reports": (np.int8, user_axis),
        "attacking": (bool, user_axis),
        "lied": (bool, user_axis),
    }
    if config.has_energies:
        layout["energies"] = (np.float32, user_axis)
    if config.has_abstention:
        layout["abstained"] = (bool, user_axis)
    return layout


def _compress_chunk(chunk: Array) -> bytes:
    # Random bits have runs but no long repeats, so run-length encoding is faster than a search and no larger.
    compressor = zlib.compressobj(1, strategy=zlib.Z_RLE)
    return compressor.compress(chunk.data) + compressor.flush()
