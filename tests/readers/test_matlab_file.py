"""MATLAB files that hold more than plain matrices."""

import h5py
import numpy as np
import pytest
from scipy import io, sparse

from crnsim.base.errors import InputError
from crnsim.readers.log import read_log

BITS = np.random.default_rng(0).integers(2, size=(60, 3)).astype(float)
NAMES = ["east", "north", "south"]


def write_hdf5_value(group, name, value):
    """Write a value in the layout of MATLAB's format 7.3: a list as a cell array, a tuple as a struct array."""

    def write_references(parent, name, elements):
        store = group.file.require_group("#refs#")
        references = [[write_hdf5_value(store, str(len(store)), element).ref] for element in elements]
        return parent.create_dataset(name, data=references, dtype=h5py.ref_dtype)

    if isinstance(value, tuple):
        item, matlab_class = group.create_group(name), "struct"
        for field in value[0]:
            write_references(item, field, [element[field] for element in value])
    elif isinstance(value, list):
        item, matlab_class = write_references(group, name, value), "cell"
    elif isinstance(value, str):
        item = group.create_dataset(name, data=np.frombuffer(value.encode("utf-16-le"), "<u2")[:, None])
        matlab_class = "char"
    elif sparse.issparse(value):
        item, matlab_class = group.create_group(name), "double"
        item.update(data=value.data, ir=value.indices.astype("u8"), jc=value.indptr.astype("u8"))
        item.attrs["MATLAB_sparse"] = value.shape[0]
    elif np.size(value) == 0:
        item = group.create_dataset(name, data=np.zeros(2, "u8"))
        matlab_class = "cell" if value.dtype == object else "double"
        item.attrs["MATLAB_empty"] = 1
    else:
        item, matlab_class = group.create_dataset(name, data=np.atleast_2d(value).T), "double"
    item.attrs["MATLAB_class"] = np.bytes_(matlab_class)
    return item


def write_version_7_3(path, variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            write_hdf5_value(file, name, value)


def write_version_5(path, variables):
    def convert(value):
        if isinstance(value, tuple):
            return np.array([tuple(element.values()) for element in value], [(field, object) for field in value[0]])
        return np.fromiter(value, object) if isinstance(value, list) else value

    io.savemat(path, {name: convert(value) for name, value in variables.items()})


@pytest.mark.parametrize("write_file", [write_version_5, write_version_7_3])
@pytest.mark.parametrize(
    "variables",
    [
        {"reports": BITS, "names": NAMES, "notes": np.empty((0, 0), object)},
        {"reports": BITS, "names": NAMES, "notes": ["roof", np.zeros((0, 0))]},
        {"reports": sparse.csc_array(BITS), "names": NAMES},
        {"reports": list(BITS.T), "names": NAMES},
        {"rx": tuple({"name": name, "bits": bits} for name, bits in zip(NAMES, BITS.T, strict=True))},
        {"log": tuple(dict(zip(NAMES, row, strict=True)) for row in BITS)},
        {"reports": BITS, "names": NAMES, "settings": ({"gain": 20.0}, {"gain": 30.0})},
    ],
    ids=["empty_cell", "empty_element", "sparse", "cell_per_user", "struct_per_user", "struct_per_round", "metadata"],
)
def test_containers_give_the_matrix(tmp_path, write_file, variables):
    write_file(tmp_path / "log.mat", variables)
    log = read_log(tmp_path / "log.mat")
    assert log.users == NAMES
    np.testing.assert_array_equal(log.report_index.to_dense(log.values, np.nan), BITS)


def test_string_object_is_skipped_and_named(tmp_path):
    fields = [("_TypeSystem", object), ("_Class", object), ("_ObjectMetadata", object)]
    string = io.matlab.MatlabOpaque(np.array([("MCOS", "string", np.arange(6, dtype="u4")[:, None])], fields))
    io.savemat(tmp_path / "log.mat", {"site": string, "reports": BITS})
    log = read_log(tmp_path / "log.mat")
    np.testing.assert_array_equal(log.report_index.to_dense(log.values, np.nan), BITS)
    assert any("left out: site" in guess for guess in log.guesses)


@pytest.mark.parametrize("round_count", [12, 60])
def test_vector_named_t_is_time(tmp_path, round_count):
    times_s = np.arange(round_count) * 0.5
    io.savemat(tmp_path / "log.mat", {"reports": BITS[:round_count].T, "t": times_s})
    log = read_log(tmp_path / "log.mat")
    assert len(log.users) == 3
    np.testing.assert_array_equal(log.time_s, times_s)


def test_octave_text_format_names_the_fix(tmp_path):
    (tmp_path / "log.mat").write_text("# Created by Octave 7.3.0\n# name: reports\n# type: matrix\n 0 1\n 1 0\n")
    with pytest.raises(InputError, match="save -v7"):
        read_log(tmp_path / "log.mat")
