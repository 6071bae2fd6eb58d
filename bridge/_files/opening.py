"""`open`: a model as a mapping of entries, none of which is read until it is used."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn, final

import numpy

from bridge._convert.convert import to
from bridge._files.entries import Stored, pending_of
from bridge._files.models import Model
from bridge._files.reporting import quoted, warn
from bridge.core.dtype import DType
from bridge.core.parts import sliced
from bridge.core.tensor import Tensor

_CLOCK_TICK = 0.02  # In seconds, no less than the step of the clock that stamps files.


def _refuse_to_pickle(_self: object) -> NoReturn:
    raise TypeError(
        "An open file cannot be pickled or copied. Pass its path, or read it with bridge.to first."
    )


@final
class Entry:
    """A tensor in an open file. `to`, `stack` and `save` read it, and indexing it gives a part of it."""

    __slots__ = ("_pending",)

    def __init__(self, pending: Tensor) -> None:
        self._pending = pending

    @property
    def shape(self) -> tuple[int, ...]:
        return self._pending.shape

    @property
    def ndim(self) -> int:
        return self._pending.ndim

    @property
    def size(self) -> int:
        return self._pending.size

    @property
    def dtype(self) -> DType:
        return self._pending.dtype

    @property
    def nbytes(self) -> int:
        return self._pending.nbytes

    def __getitem__(self, index: Any) -> Entry:
        return Entry(sliced(self._pending, index))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("An entry with no axes has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Entry]:
        return map(self.__getitem__, range(len(self)))

    def __bridge_tensor__(self) -> Tensor:
        return self._pending

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> numpy.ndarray[Any, Any]:
        return numpy.asarray(to(self, "numpy", copy=copy), dtype)

    __reduce__ = _refuse_to_pickle

    def __repr__(self) -> str:
        return f"<bridge entry of shape {self.shape} and dtype {self.dtype}>"


@final
class Weights(Mapping[str, Any]):
    """An open model's entries by name. It is a context manager that closes the files."""

    def __init__(self, model: Model) -> None:
        self._model, self._listed = model, model.contents.entries
        self._entries: dict[object, Any] = {}

    @property
    def metadata(self) -> dict[str, Any]:
        """What the file says besides its tensors. It is empty if the format has no such thing."""
        return dict(self._model.contents.metadata)

    def __getitem__(self, name: str) -> Any:
        if why := self._model.contents.refused.get(name):
            raise KeyError(f"{quoted(name)} cannot be read: {why}.")
        listed = self._listed[name]
        if isinstance(listed, numpy.ndarray):
            return listed
        # Tied weights are one entry, which `to` reads once.
        key = listed.identity() if isinstance(listed, Stored) else id(listed)
        if key not in self._entries:
            self._entries[key] = Entry(pending_of(listed, self._model.file, name))
        return self._entries[key]

    def __contains__(self, name: object) -> bool:
        return name in self._listed

    def __iter__(self) -> Iterator[str]:
        return iter(self._listed)

    def __len__(self) -> int:
        return len(self._listed)

    def close(self) -> None:
        """Close the files. What has been read stays valid."""
        self._model.close()

    def __enter__(self) -> Weights:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    __reduce__ = _refuse_to_pickle

    def __repr__(self) -> str:
        return f"<bridge.open({self._model.file.path!r}) with {len(self)} entries>"


def open(path: str | os.PathLike[str], /, *, verify: bool = True) -> Weights:
    """Open a saved model's weights, reading only their names, shapes and dtypes.

    Parameters
    ----------
    path : str or path-like
        Anything that `load` takes.
    verify : bool
        Whether to check a tensor's checksum, if it has one, whenever all of it is read.

    Returns
    -------
    Mapping
        A read-only mapping from names to entries, with `metadata`, and a context manager that closes the
        files. An entry has `shape`, `dtype` and `nbytes`, takes basic indexing, and is a source for `to`,
        `stack` and `save`. Strings are NumPy arrays.

    Raises
    ------
    FormatError, OSError, ModuleNotFoundError
        As `load` does. Reading an entry raises a FormatError if its file was overwritten in the meantime.
    """
    model = Model(path, verify)
    try:
        model.check_has_weights()
        model.contents.graph = None
        warn(model.notes())
        # A change is noticed by the file's time, which a write within the same tick would not move.
        if 0 < (wait := model.last_written + _CLOCK_TICK - time.time()) < 2 * _CLOCK_TICK:
            time.sleep(wait)
    except BaseException:
        model.close()
        raise
    return Weights(model)
