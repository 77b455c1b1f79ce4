"""Conversion of local times to UTC, including the gaps and folds of daylight saving time."""

from collections.abc import Iterator
from datetime import timedelta, tzinfo
from typing import NamedTuple

from streamdiv.core.errors import UserError
from streamdiv.core.times import DAY, HOUR, SECOND, to_datetime, to_micros
from streamdiv.inputs.tabular.sql import Database

_TRANSITION_SEARCH_MARGIN = 2 * DAY  # exceeds every difference between local time and UTC
_FOLD_CONTEXT = 3 * HOUR  # the rows around a fold show whether a series is ascending or descending


class _Transition(NamedTuple):
    """The local times in [`start`, `end`) do not exist (a gap) or occur twice (a fold)."""

    start: int
    end: int
    shift: int
    """The change of the UTC offset: positive for a gap, negative for a fold."""


def convert_to_utc(database: Database, rows_sql: str, zone: tzinfo, span: tuple[int, int], label: str) -> str:
    """Return SQL for `rows_sql` with `time` in UTC. If `span` has a transition, this creates the table `local_rows`.

    `rows_sql` is in file order and has the columns `time`, `is_local` and `series`. `span` is the range of `time`.
    """
    first_time, last_time = span
    transitions = [
        transition
        for transition in _find_transitions(
            zone, first_time - _TRANSITION_SEARCH_MARGIN, last_time + _TRANSITION_SEARCH_MARGIN
        )
        if transition.start <= last_time and transition.end > first_time
    ]
    # These terms put every time within a fold in its first occurrence; `second_occurrences` corrects the others.
    offset_terms = [str(to_micros(to_datetime(first_time).replace(tzinfo=zone).utcoffset() or timedelta(0)))]
    offset_terms += [f"(time >= {transition.end})::BIGINT * {transition.shift}" for transition in transitions]
    if transitions:
        database.execute(f"CREATE OR REPLACE TABLE local_rows AS FROM {rows_sql}")
        _reject_times_in_gaps(database, [transition for transition in transitions if transition.shift > 0], zone, label)
        database.execute("CREATE OR REPLACE TABLE second_occurrences (row_index BIGINT, shift BIGINT)")
        for transition in transitions:
            if transition.shift < 0:
                _insert_second_occurrences(database, transition, zone, label)
        rows_sql = "local_rows LEFT JOIN second_occurrences ON local_rows.rowid = row_index"
        offset_terms.append("coalesce(shift, 0)")
    offset_sql = " + ".join(offset_terms)
    return f"(SELECT * REPLACE (CASE WHEN is_local THEN time - ({offset_sql}) ELSE time END AS time) FROM {rows_sql})"


def _get_utc_offset(zone: tzinfo, utc_time: int) -> int:
    return to_micros(to_datetime(utc_time).astimezone(zone).utcoffset() or timedelta(0))


def _find_transitions(zone: tzinfo, start: int, end: int) -> Iterator[_Transition]:
    for day in range(start - start % DAY, end, DAY):
        old_offset, new_offset = _get_utc_offset(zone, day), _get_utc_offset(zone, day + DAY)
        if old_offset != new_offset:
            minutes = range(day, day + DAY + 1, 60 * SECOND)
            utc_time = next(minute for minute in minutes if _get_utc_offset(zone, minute) == new_offset)
            lower_offset, upper_offset = sorted((old_offset, new_offset))
            yield _Transition(utc_time + lower_offset, utc_time + upper_offset, new_offset - old_offset)


def _reject_times_in_gaps(database: Database, gaps: list[_Transition], zone: tzinfo, label: str) -> None:
    in_gap = " OR ".join(f"time >= {gap.start} AND time < {gap.end}" for gap in gaps) or "false"
    ((invalid_time,),) = database.execute(f"SELECT min(time) FROM local_rows WHERE is_local AND ({in_gap})").fetchall()
    if invalid_time is not None:
        standard_offset_hours = _get_utc_offset(zone, invalid_time - DAY) // HOUR
        raise UserError(
            f"{label}: {to_datetime(invalid_time):%Y-%m-%d %H:%M:%S} does not exist in {zone}, because the clocks go "
            f"forward; pass --timezone Etc/GMT{-standard_offset_hours:+d} if the logger uses standard time all year, "
            "or --timezone UTC if it uses UTC"
        )


def _insert_second_occurrences(database: Database, fold: _Transition, zone: tzinfo, label: str) -> None:
    """Add the rows of the fold's second occurrence to `second_occurrences`.

    The two occurrences meet where a series' times reverse direction. In a file that was sorted by local time there is
    no reversal, and the second row of each time is the second occurrence.
    """
    database.execute(f"""
        CREATE OR REPLACE TABLE fold_rows AS
        WITH steps AS (
            SELECT rowid AS row_index, series, time, time >= {fold.start} AND time < {fold.end} AS in_fold,
                   coalesce(sign(time - lag(time) OVER (PARTITION BY series ORDER BY rowid)), 0) AS step
            FROM local_rows WHERE is_local AND time BETWEEN {fold.start - _FOLD_CONTEXT} AND {fold.end + _FOLD_CONTEXT}
        ), directed AS (
            SELECT *, CASE WHEN sum(step) OVER (PARTITION BY series) < 0 THEN -1 ELSE 1 END AS direction FROM steps
        )
        SELECT *, count_if(step = -direction) OVER (PARTITION BY series) AS reversals,
               count_if(step = -direction AND in_fold) OVER (PARTITION BY series ORDER BY row_index) > 0 AS is_reversed,
               count_if(step = -direction AND NOT in_fold) OVER (PARTITION BY series) AS outside_reversals,
               row_number() OVER (PARTITION BY series, time ORDER BY row_index * direction) AS occurrence
        FROM directed QUALIFY in_fold
    """)
    if database.execute("FROM fold_rows WHERE reversals > 1 OR outside_reversals > 0 LIMIT 1").fetchall():
        raise UserError(
            f"{label}: the times from {to_datetime(fold.start):%Y-%m-%d %H:%M} occur twice in {zone}, because the "
            "clocks go back, and the row order does not distinguish them; export the rows in time order, or in UTC"
        )
    database.execute(f"""
        INSERT INTO second_occurrences
        SELECT row_index, {fold.shift} FROM fold_rows
        WHERE CASE WHEN reversals = 1 THEN is_reversed = (direction = 1) ELSE occurrence > 1 END
    """)
