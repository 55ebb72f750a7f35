"""Reads saved inputs from an .npz file, and puts them in the place of a function's own."""

import inspect
import re
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kprof.errors import KprofError, nearest

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


def read_npz(path: str) -> dict[str, NDArray[Any]]:
    fix = "save arrays of numbers with `numpy.savez`"
    if not zipfile.is_zipfile(path):
        raise KprofError(f"input {path} is not a whole .npz file: {fix}")
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = {name: np.asarray(file[name]) for name in file.files}
    except (ValueError, OSError, EOFError, zipfile.BadZipFile) as error:
        raise KprofError(f"input {path} cannot be read ({error}): {fix}") from None
    if not arrays:
        raise KprofError(f"input {path} holds no array: {fix}")
    for name, array in arrays.items():
        if array.dtype.kind not in "biufc":
            raise KprofError(f"input {path}: '{name}' holds {array.dtype}, not numbers: {fix}")
    return {name: array.astype(array.dtype.newbyteorder("=")) for name, array in arrays.items()}


def with_saved(
    function: Any, args: Args, kwargs: Kwargs, path: str, convert: Callable[[NDArray[Any], Any], Any]
) -> tuple[Args, Kwargs]:
    """An array replaces the parameter of its name; `arr_0`, `arr_1` and so on go by position.

    `convert` is given the array and the argument that it replaces, if there is one.
    """
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # A built-in function, whose arguments go only by position.
        parameters = []
    names = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters)
    positional, named = list(args), dict(kwargs)
    for name, array in read_npz(path).items():
        unnamed = re.fullmatch(r"arr_(\d+)", name)
        index = int(unnamed[1]) if unnamed else names.index(name) if name in names else None
        if index is not None and index < len(positional):
            positional[index] = convert(array, positional[index])
        elif index is not None and index < len(names):
            named[names[index]] = convert(array, named.get(names[index]))
        elif takes_any and not unnamed:
            named[name] = convert(array, named.get(name))
        else:
            raise KprofError(f"input {path}: the model has no argument '{name}'. {nearest(name, names)}")
    return tuple(positional), named
