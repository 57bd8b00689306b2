"""A result as a MATLAB file."""

import io
import json
import re

import numpy as np

from crnsim.base.arrays import Array
from crnsim.base.errors import InputError
from crnsim.results.record import Record

_MAX_STRUCT_BYTES = 2**31


def to_mat(record: Record) -> bytes:
    """Serialise each group as a struct with a `dimensions` field, and the metadata as JSON. Traces are omitted."""
    from scipy.io import savemat

    structs = {}
    for group_name, group in record.groups.items():
        names = dict(zip(group, _make_identifiers(list(group)), strict=True))
        arrays = {names[name]: _convert_array(values) for name, (_, values) in group.items()}
        if sum(array.nbytes for array in arrays.values()) >= _MAX_STRUCT_BYTES:
            raise InputError(
                f"This result's '{group_name}' is over the 2 GiB that a .mat file holds. Use h5read in MATLAB."
            )
        structs[group_name] = arrays | {
            "dimensions": {names[name]: ", ".join(axes) for name, (axes, _) in group.items()}
        }
    file = io.BytesIO()
    savemat(
        file,
        structs | {"about": json.dumps(record.about)},
        long_field_names=True,
        do_compression=True,
        oned_as="column",
    )
    return file.getvalue()


def _make_identifiers(names: list[str]) -> list[str]:
    """Convert names, such as dotted keys, to distinct MATLAB identifiers."""
    identifiers = ["dimensions"]
    for name in names:
        identifier = re.sub(r"^(?![a-zA-Z])", "x", re.sub(r"\W", "_", name, flags=re.ASCII))[:58]
        if identifier in identifiers:
            identifier += f"_{len(identifiers)}"
        identifiers.append(identifier)
    return identifiers[1:]


def _convert_array(values: Array) -> Array:
    """Convert text to a cell array, and integers to doubles, since MATLAB rounds the quotient of two integers."""
    values = np.asarray(values)
    if values.dtype.kind in "OUST":
        return values.astype(str).astype(object)
    if values.dtype.kind in "iu":
        return values.astype(float)
    return values
