"""Reading a table of recorded positions, in metres or in degrees."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from crnsim.base.arrays import Floats
from crnsim.base.errors import InputError
from crnsim.readers.cells import parse_numbers, refuse_cell
from crnsim.readers.reader import read_table
from crnsim.readers.table import Table
from crnsim.readers.times import parse_elapsed_seconds

_SECONDS_COLUMNS = ("time_s", "time (s)", "seconds")
_MILLISECONDS_COLUMNS = ("time_ms", "time (ms)", "timestamp_ms")
_TIME_COLUMNS = ("time", "t", "timestamp", "datetime", "date_time", "date time", "utc", "time_utc", "unix_time")
_LATITUDE_COLUMNS = ("latitude", "lat", "latitude_deg", "lat_deg")
_LONGITUDE_COLUMNS = ("longitude", "lon", "lng", "long", "longitude_deg", "lon_deg")
_MAX_COORDINATE_M = 1e9
# At this range the tangent plane shortens the distance from the origin by 0.1%.
_MAX_RANGE_M = 500e3
_WGS84_RADIUS_M = 6_378_137.0
_WGS84_ECCENTRICITY_SQUARED = 6.694_379_990_14e-3


@dataclass(frozen=True)
class TrackFile:
    """The contents of a track file.

    Attributes:
        tracks: (points, 3) seconds, x and y in time order, keyed by user, or by None without a `user` column.
        origin_deg: the latitude and longitude of x = y = 0, or None if the file is in metres.
        inferred_settings: how the file was interpreted, for display.
    """

    tracks: dict[int | None, Floats]
    origin_deg: tuple[float, float] | None
    inferred_settings: tuple[str, ...]


@functools.lru_cache(maxsize=8)
def read_tracks(path: Path, modified_ns: int, origin_deg: tuple[float, float] | None = None) -> TrackFile:
    """Read a track file. Its earliest time becomes 0 s.

    Args:
        modified_ns: the file's modification time, which invalidates the cache.
        origin_deg: the latitude and longitude of x = y = 0. The default is the earliest position.

    Raises:
        InputError: a column is missing, or a cell is invalid.
    """
    table = read_table(path)
    times_s = _read_times_s(table)
    inferred_settings = [f"{path.name} spans {times_s.max():g} s, and the run starts at its earliest time."]

    latitude_column = table.find_column(*_LATITUDE_COLUMNS)
    if latitude_column is None or table.find_column("x_m", "x", "x (m)"):
        origin_deg = None
        axes = [_find_column(table, f"{axis}_m", axis, f"{axis} (m)") for axis in "xy"]
        positions_m = np.column_stack([_read_bounded(table, axis, _MAX_COORDINATE_M, "metres") for axis in axes])
    else:
        latitudes = _read_bounded(table, latitude_column, 90, "decimal degrees")
        longitudes = _read_bounded(table, _find_column(table, *_LONGITUDE_COLUMNS), 360, "decimal degrees")
        if origin_deg is None:
            origin_deg = float(latitudes[times_s.argmin()]), float(longitudes[times_s.argmin()])
            inferred_settings.append(
                f"The first fix of {path.name}, {list(origin_deg)}, is at x = y = 0. origin_deg sets that point."
            )
        local_m = _project_to_local_metres(latitudes, longitudes, origin_deg)
        refuse_cell(
            table,
            latitude_column,
            np.linalg.norm(local_m, axis=1) > _MAX_RANGE_M,
            f"that position is over {_MAX_RANGE_M / 1e3:g} km from the origin, {list(origin_deg)}. Remove rows with "
            "no fix, or correct origin_deg.",
        )
        positions_m = local_m[:, :2]
    tracks = _group_by_user(table, np.column_stack([times_s, positions_m]))
    return TrackFile(tracks, origin_deg, tuple(inferred_settings))


def _find_column(table: Table, *names: str) -> str:
    if column := table.find_column(*names):
        return column
    raise InputError(
        f"{table.source} has no column '{names[0]}'; its columns are {', '.join(table.frame.columns[:9])}. A track "
        "needs a header with time_s or time, and with x_m and y_m or latitude and longitude."
    )


def _read_times_s(table: Table) -> Floats:
    column = _find_column(table, *_SECONDS_COLUMNS, *_MILLISECONDS_COLUMNS, *_TIME_COLUMNS, "date")
    date_column = table.find_column("date")
    cells = table.frame[column].astype(str).str.strip()
    if date_column not in (None, column) and cells.str.match(r"\d\d?:\d\d").all():
        dates = table.frame[date_column].astype(str).str.strip().str.removesuffix(" 00:00:00")
        table = replace(table, frame=table.frame.assign(**{column: dates + " " + cells}))
    return parse_elapsed_seconds(table, column)[0]


def _read_bounded(table: Table, column: str, max_magnitude: float, unit: str) -> Floats:
    rule = f"must be a number from {-max_magnitude:g} to {max_magnitude:g}, in {unit}."
    values = parse_numbers(table, column, rule)
    refuse_cell(table, column, ~(np.abs(values) <= max_magnitude), rule)
    return values


def _project_to_local_metres(latitudes_deg: Floats, longitudes_deg: Floats, origin_deg: tuple[float, float]) -> Floats:
    """Convert points on the WGS 84 ellipsoid to (points, 3) metres east, north and up from the origin."""
    latitudes = np.radians(np.append(origin_deg[0], latitudes_deg))
    longitudes = np.radians(np.append(origin_deg[1], longitudes_deg) - origin_deg[1])
    radii = _WGS84_RADIUS_M / np.sqrt(1 - _WGS84_ECCENTRICITY_SQUARED * np.sin(latitudes) ** 2)
    # Earth-centred coordinates, rotated so that the origin has longitude 0.
    outward = radii * np.cos(latitudes) * np.cos(longitudes)
    east = radii * np.cos(latitudes) * np.sin(longitudes)
    polar = radii * (1 - _WGS84_ECCENTRICITY_SQUARED) * np.sin(latitudes)
    outward -= outward[0]
    polar -= polar[0]
    north = np.cos(latitudes[0]) * polar - np.sin(latitudes[0]) * outward
    up = np.sin(latitudes[0]) * polar + np.cos(latitudes[0]) * outward
    return np.column_stack([east, north, up])[1:]


def _group_by_user(table: Table, points: Floats) -> dict[int | None, Floats]:
    """Sort each user's points by time, and drop rows that a logger wrote twice."""
    user_column = table.find_column("user")
    if user_column is None:
        return {None: np.unique(points, axis=0)}
    rule = "must be a user's index, from 0."
    users = parse_numbers(table, user_column, rule)
    refuse_cell(table, user_column, ~((users >= 0) & (users % 1 == 0)), rule)
    rows = np.unique(np.column_stack([users, points]), axis=0)
    indices, first_rows = np.unique(rows[:, 0], return_index=True)
    return {int(index): track for index, track in zip(indices, np.split(rows[:, 1:], first_rows[1:]), strict=True)}
