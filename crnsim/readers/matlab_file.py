"""The arrays of a MATLAB file, in format 4 to 7 or in the HDF5-based format 7.3."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from crnsim.base.arrays import Array
from crnsim.base.errors import InputError
from crnsim.readers.array_files import check_cell_count

_NUMERIC_CLASSES = ("double", "single", "logical", "int", "uint")
_OCTAVE_SIGNATURES = (b"#", b"Octave-", b"\x1f\x8b")
_OCTAVE_PROBLEM = "is in one of Octave's native formats, not MATLAB's. Save it again with `save -v7`."
_HDF5_OBJECT_CELLS = 200  # The read time of one HDF5 object, in units of cells.


def read_matlab_variables(path: Path) -> tuple[dict[str, Array], list[str]]:
    """Read the numeric arrays and the lists of names.

    A struct's fields are named `struct.field`. The elements of a cell array, or of one field of a struct array, form
    a vector if they are scalars, and the columns of a matrix if they are vectors.

    Returns:
        The arrays by name, and the names of the variables that hold neither, such as objects of class `string`.
    """
    import h5py

    with path.open("rb") as file:
        if file.read(8).startswith(_OCTAVE_SIGNATURES):
            raise InputError(f"{path} {_OCTAVE_PROBLEM}")
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            variables = _Hdf5Reader(path).read_fields(file)
    else:
        variables = _read_version_5(path)
    flat = dict(_flatten_variables(variables, path))
    arrays = {name: array for name, array in flat.items() if array is not None}
    return arrays, [name for name in flat if name not in arrays]


def _read_version_5(path: Path) -> dict[str, Any]:
    """Load the variables one at a time, since `whosmat` fails on a whole file if one of them is an object."""
    from scipy.io import matlab

    variables: dict[str, Any] = {}
    cell_count = 0
    with path.open("rb") as file:
        streams: Any = matlab.varmats_from_mat(file) if matlab.matfile_version(file)[0] == 1 else [("", file)]
        for name, stream in streams:
            try:
                shapes = [shape for _, shape, _ in matlab.whosmat(stream)]
            except TypeError:  # An object has no shape in its header.
                variables[name] = None
                continue
            cell_count += sum(map(math.prod, shapes))
            check_cell_count(cell_count, path)
            variables |= matlab.loadmat(stream, simplify_cells=True, spmatrix=False)
    return variables


class _Hdf5Reader:
    """Converts the objects of format 7.3 to the values that `loadmat` gives for the older formats."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._cell_count = 0

    def read_fields(self, group: Any) -> dict[str, Any]:
        """Read a group's members, without following links."""
        import h5py

        names = [name for name in group if name[0] != "#" and isinstance(group.get(name, getlink=True), h5py.HardLink)]
        return {name: self._read_object(group[name]) for name in names}

    def _read_object(self, item: Any) -> Any:
        import h5py

        if "OCTAVE_NEW_FORMAT" in item.attrs:
            raise InputError(f"{self._path} {_OCTAVE_PROBLEM}")
        self._cell_count += _HDF5_OBJECT_CELLS + (getattr(item, "size", 0) or 0)
        check_cell_count(self._cell_count, self._path)
        matlab_class = np.bytes_(item.attrs.get("MATLAB_class", b"double")).decode()
        if "MATLAB_empty" in item.attrs:  # Its data are its dimensions.
            return np.zeros(0)
        if "MATLAB_sparse" in item.attrs:
            return self._read_sparse(item)
        if isinstance(item, h5py.Group):
            return self.read_fields(item)
        if item.external or item.is_virtual:
            raise InputError(f"{self._path} keeps its data in other files. Save it again, whole.")
        if h5py.check_ref_dtype(item.dtype):  # A cell array, or one field of a struct array.
            references = np.squeeze(item[()])
            return [self._read_object(item.file[ref]) for ref in references.flat] if references.ndim < 2 else None
        if matlab_class == "char":
            lines = [line.astype("<u2").tobytes().decode("utf-16-le") for line in np.atleast_2d(item[()].T)]
            return lines[0] if len(lines) == 1 else lines
        if not matlab_class.startswith(_NUMERIC_CLASSES):
            return None
        array = np.transpose(item[()])
        return array["real"] + 1j * array["imag"] if array.dtype.names == ("real", "imag") else array

    def _read_sparse(self, group: Any) -> Any:
        from scipy import sparse

        fields = self.read_fields(group)
        shape = (int(group.attrs["MATLAB_sparse"]), np.size(fields["jc"]) - 1)
        parts = tuple(np.ravel(fields.get(name, [])) for name in ("data", "ir", "jc"))
        return sparse.csc_array(parts, shape)


def _flatten_variables(
    variables: Mapping[str, Any], path: Path, prefix: str = ""
) -> Iterator[tuple[str, Array | None]]:
    from scipy import sparse

    for name, value in variables.items():
        if name.startswith("__") or isinstance(value, str | int | float | complex):
            continue
        if type(value) is np.ndarray and value.dtype.kind == "O" and value.ndim == 1:
            value = value.tolist()
        if isinstance(value, list) and value and all(isinstance(element, Mapping) for element in value):
            value = {field: [element.get(field) for element in value] for field in value[0]}
        if isinstance(value, Mapping):
            yield from _flatten_variables(value, path, f"{prefix}{name}.")
        elif sparse.issparse(value):
            check_cell_count(math.prod(value.shape), path)
            value = value.tocsc()
            value.check_format(full_check=True)  # `toarray` trusts the indices.
            yield prefix + name, value.toarray()
        elif isinstance(value, list):
            yield prefix + name, _stack_elements(value)
        else:
            yield prefix + name, value if type(value) is np.ndarray and value.dtype.kind != "O" else None


def _stack_elements(elements: list[Any]) -> Array | None:
    """Stack texts, scalars or equally long vectors, with "" or NaN for an empty element. Return None for any others."""
    if not all(np.isscalar(element) or type(element) is np.ndarray for element in elements):
        return None
    arrays = [np.squeeze(element) for element in elements]
    filled = [array for array in arrays if array.size]
    if not filled:
        return np.zeros(0)
    shape = filled[0].shape
    if len(shape) > 1 or any(array.shape != shape for array in filled):
        return None
    if shape == () and all(array.dtype.kind == "U" for array in filled):
        return np.array([str(array) if array.size else "" for array in arrays], object)
    if all(array.dtype.kind in "biuf" for array in filled):
        return np.stack([array if array.size else np.full(shape, np.nan) for array in arrays], axis=-1)
    return None
