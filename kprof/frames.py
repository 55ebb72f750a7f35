"""Reads the tables of one or more `reports/` folders into pandas."""

import contextlib
import csv
import os
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path

import pandas as pd

from kprof.compare.comparison import COMPARISON_COLUMNS
from kprof.errors import KprofError
from kprof.records.columns import axis_types, column_types, common_type
from kprof.records.run import INDEX, Run
from kprof.records.tables import table_columns, unescaped

Folder = str | os.PathLike[str]

# Every release writes these. A later table is missing from an earlier run without anything being wrong.
_ALWAYS_WRITTEN = ("jobs", "timings", "breakdown", "ops", "ffn", "kernels", "sweeps")
_BOOLEANS = {"true": True, "false": False}


def load(reports: Folder | Iterable[Folder] = "reports", *more: Folder) -> dict[str, pd.DataFrame]:
    """Each table of a `reports/` folder, by name.

    Several folders, or a list of any length, are joined, and the first column, `run`, holds each row's
    folder as it was given. Whole numbers are `Int64`, other figures `float64`, flags `boolean`, text `string`
    and `finished_at` a time in UTC. What is not known is missing, never 0.
    """
    listed = not isinstance(reports, str | os.PathLike)
    given = [reports] if isinstance(reports, str | os.PathLike) else reports
    names = list(dict.fromkeys(os.fspath(folder) for folder in (*given, *more)))
    if not names:
        raise KprofError("kprof.load was given an empty list: name at least one `reports` folder")
    folders = {name: _reports_folder(Path(name).expanduser()) for name in names}
    axes = _axis_types([Run.read(folder / INDEX) for folder in folders.values()])
    tables = {}
    for table, columns in (table_columns() | {"comparison": COMPARISON_COLUMNS}).items():
        own = column_types(f"experiment job {columns}")
        types = axes | {name: found for name, found in own.items() if found}
        paths = {name: folder / "tables" / f"{table}.csv" for name, folder in folders.items()}
        frames = {n: _read(p, types) for n, p in paths.items() if table in _ALWAYS_WRITTEN or p.exists()}
        if frames:
            tables[table] = _joined(frames) if listed or more else frames[names[0]]
    return tables


def _reports_folder(folder: Path) -> Path:
    for place in (folder, folder / "reports"):
        if (place / INDEX).is_file():
            return place
    problem = f"has no {INDEX}" if folder.is_dir() else "is not a folder"
    raise KprofError(f"{folder} {problem}: give kprof.load the `reports` folder of a run")


def _axis_types(runs: Sequence[Run]) -> dict[str, type]:
    """The keys of a `shape` are the user's own, so only their values can give their types."""
    found: dict[str, set[type]] = {}
    for axis, value in (item for run in runs for entry in run.entries for item in entry.axes.items()):
        found.setdefault(axis, set()).add(type(value))
    return {axis: common_type(types) for axis, types in found.items()} | axis_types()


def _read(path: Path, types: dict[str, type]) -> pd.DataFrame:
    header, *rows = _rows(path)
    columns = {}
    for index, name in enumerate(map(unescaped, header)):
        cells = [row[index] for row in rows]
        try:
            columns[name] = _series(cells, types[name]) if name in types else _inferred(cells)
        except (ValueError, KeyError) as error:
            raise _damaged(path, f"`{name}` should hold {types[name].__name__}s: {error}") from None
    return pd.DataFrame(columns)


def _rows(path: Path) -> list[list[str]]:
    """By `csv`, since pandas would fill up a row that is cut short."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = [row for row in csv.reader(file, strict=True) if row]
    except OSError as error:
        problem = f"{path} cannot be read ({error.strerror})"
        raise KprofError(f"{problem}: copy the whole `reports` folder") from None
    except (UnicodeDecodeError, csv.Error) as error:
        raise _damaged(path, str(error)) from None
    if not rows or rows[0][:2] != ["experiment", "job"]:
        raise _damaged(path, "its first line does not start with experiment,job")
    for number, row in enumerate(rows, start=1):
        if len(row) != len(rows[0]):
            raise _damaged(path, f"row {number} has {len(row)} cells, and the header has {len(rows[0])}")
    return rows


def _damaged(path: Path, problem: str) -> KprofError:
    return KprofError(f"{path} is not as kprof wrote it ({problem}): `kprof run` writes it again")


def _series(cells: Sequence[str], column_type: type) -> pd.Series:
    if column_type is datetime:
        moments = [datetime.fromisoformat(cell) if cell else None for cell in cells]
        return pd.Series(moments, dtype="datetime64[us, UTC]")
    if column_type is bool:
        return pd.Series([_BOOLEANS[cell.lower()] if cell else None for cell in cells], dtype="boolean")
    if column_type is str:
        return pd.Series([unescaped(cell) or None for cell in cells], dtype="string")
    if column_type is int:
        return pd.Series([_whole(cell) if cell else None for cell in cells], dtype="Int64")
    return pd.Series([float(cell) if cell else None for cell in cells], dtype="float64")


def _whole(cell: str) -> int:
    """A count that was computed as a float is written as `256.0` or `1e+16`."""
    return int(cell) if cell.isdigit() or not float(cell).is_integer() else int(float(cell))


def _inferred(cells: Sequence[str]) -> pd.Series:
    """For a column that a later kprof added."""
    for column_type in (bool, float) if any(cells) else ():
        with contextlib.suppress(ValueError, KeyError):
            return _series(cells, column_type)
    return _series(cells, str)


def _joined(frames: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """A column that a run lacks is missing in its rows, and keeps its type."""
    joined = pd.concat(frames.values(), ignore_index=True)
    runs = [name for name, frame in frames.items() for _ in range(len(frame))]
    joined.insert(0, "run", pd.Series(runs, dtype="string"))
    return joined
