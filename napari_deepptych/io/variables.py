"""The named arrays in MATLAB, NumPy and HDF5 files. Nothing here unpickles."""

import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io

from .guards import require_room
from .layouts import Variables
from .spooling import is_large


def load_variables(path: Path) -> Variables:
    """Load every numeric array, with the axes in the order that its program shows."""
    suffix = path.suffix.lower()
    if suffix == ".npy":
        mapped = np.load(path, mmap_mode="r")
        if is_large(mapped.shape, mapped.dtype):
            return {"frames": mapped}
        return {"frames": np.array(mapped)}
    if suffix == ".npz":
        with zipfile.ZipFile(path) as archive:
            require_room([sum(member.file_size for member in archive.infolist())], np.uint8)
        with np.load(path) as arrays:
            return dict(arrays)
    if suffix == ".mat" and not h5py.is_hdf5(path):
        require_room([sum(math.prod(shape) for _, shape, _ in scipy.io.whosmat(path))], float)
        return dict(_flattened("", scipy.io.loadmat(path, simplify_cells=True)))
    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)
        sets = {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}
        require_room([sum(dataset.nbytes for dataset in sets.values())], np.uint8)
        return {name: _array(data) for name, data in sets.items() if not name.startswith("#")}


def variable_names(path: Path) -> list[str]:
    """List the top-level names in a MATLAB or HDF5 file, without loading their values."""
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            return list(file)
    return [name for name, _, _ in scipy.io.whosmat(path)]


def _array(dataset: h5py.Dataset) -> np.ndarray:
    array = np.asarray(dataset[()])
    if array.dtype.names == ("real", "imag"):
        array = array["real"] + 1j * array["imag"]
    if "MATLAB_class" not in dataset.attrs:
        return array
    if dataset.attrs["MATLAB_class"] == b"char" or "MATLAB_empty" in dataset.attrs:
        return np.empty(0)  # stored as integers: the letters' codes, or the empty shape
    if dataset.attrs["MATLAB_class"] == b"cell":
        return _stacked([_array(dataset.file[cell]) for cell in array.T.ravel()])
    return array.T  # MATLAB writes its axes in reverse


def _flattened(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _flattened(f"{name}/{key}".lstrip("/"), member)
    elif isinstance(value, np.ndarray) and value.dtype == object:
        yield name, _stacked(list(value.ravel()))
    elif not isinstance(value, list):
        yield name, np.asarray(value)


def _stacked(cells: list[Any]) -> np.ndarray:
    """A cell array of like images as frames on the last axis; any other as nothing."""
    shapes = {np.shape(cell) for cell in cells}
    return np.stack(cells, axis=-1) if len(shapes) == 1 else np.empty(0)
