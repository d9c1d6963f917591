"""onert's files of tensors: the datasets /value/0, /value/1, ..., with their names as attributes of /name."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from onert_py.errors import InputError, OnertError
from onert_py.formats.package import ALWAYS_UNPACKED, MOST_EXPANSION


def _h5py() -> Any:
    try:
        import h5py
    except ImportError:
        raise OnertError("HDF5 files need h5py: pip install 'onert-py[h5]'") from None
    return h5py


def read(data: bytes, origin: str, dtypes: Sequence[np.dtype]) -> list[np.ndarray]:
    """One array for each of `dtypes`, in this machine's byte order. The file stores bool as uint8."""
    h5py, budget = _h5py(), max(ALWAYS_UNPACKED, MOST_EXPANSION * len(data))

    def own(group: Any, name: str) -> Any:
        """HDF5 can refer to other files in three ways, and follows them without asking."""
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            raise ValueError(f"it has no {group.name.rstrip('/')}/{name} of its own")
        if getattr(item := group[name], "external", None) or getattr(item, "is_virtual", False):
            raise ValueError(f"the data of {item.name} is in another file")
        return item

    try:
        with h5py.File(io.BytesIO(data), "r") as file:
            values = own(file, "value")
            if len(values) != len(dtypes):
                raise ValueError(f"it holds {len(values)} tensors, but the model has {len(dtypes)}")
            datasets = [own(values, str(number)) for number in range(len(dtypes))]
            if sum(dataset.nbytes for dataset in datasets) > budget:
                raise ValueError(f"it unpacks past the limit of {budget} bytes")
            arrays = [np.asarray(dataset[()], dataset.dtype.newbyteorder("=")) for dataset in datasets]
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RuntimeError, OverflowError) as error:
        raise InputError(f"cannot read {origin!r}: {error}") from error
    return [x.astype(bool) if (x.dtype, dtype) == (np.uint8, np.bool) else x for x, dtype in zip(arrays, dtypes)]


def write(arrays: Sequence[np.ndarray], names: Sequence[str]) -> bytes:
    h5py, buffer = _h5py(), io.BytesIO()
    stored_types = {"float32": ">f4", "bool": "u1", "object": h5py.string_dtype()}
    with h5py.File(buffer, "w") as file:
        values, labels = file.create_group("value"), file.create_group("name")
        for number, (array, name) in enumerate(zip(arrays, names)):
            values.create_dataset(str(number), data=array, dtype=stored_types.get(array.dtype.name))
            labels.attrs[str(number)] = name.replace("\0", "")
    return buffer.getvalue()
