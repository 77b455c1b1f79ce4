"""Mutes: an operator's temporary rules for withholding alerts from the sinks."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from streamdiv.core.alerts import Alert
from streamdiv.core.times import to_datetime, to_micros
from streamdiv.store.database import Transaction
from streamdiv.store.records import Mute, detect_corruption

_NEVER = 2**62


def save_mute(transaction: Transaction, mute: Mute) -> None:
    """Store `mute`, replacing any mute with the same id."""
    delete_mute(transaction, mute.id)
    end_time = _NEVER if mute.every else to_micros(mute.until)
    transaction.execute("INSERT INTO mutes VALUES (?, ?, ?)", (mute.id, end_time, mute.model_dump_json()))


def delete_mute(transaction: Transaction, mute_id: str) -> None:
    transaction.execute("DELETE FROM mutes WHERE id = ?", (mute_id,))


def delete_expired(transaction: Transaction, now: int) -> None:
    transaction.execute("DELETE FROM mutes WHERE end_time <= ?", (now,))


def list_mutes(transaction: Transaction, now: int) -> list[Mute]:
    """Return the active and the scheduled mutes, each as its current or next occurrence."""
    rows = transaction.execute("SELECT id, body FROM mutes WHERE end_time > ? ORDER BY end_time, id", (now,))
    return [find_occurrence(_parse_mute(*row), to_datetime(now)) for row in rows.fetchall()]


def list_active(transaction: Transaction, now: int) -> list[Mute]:
    return select_started(list_mutes(transaction, now), now)


def select_started(mutes: Sequence[Mute], now: int) -> list[Mute]:
    return [mute for mute in mutes if mute.start is None or to_micros(mute.start) <= now]


def _parse_mute(mute_id: str, body: str) -> Mute:
    with detect_corruption("mutes", id=mute_id):
        return Mute.model_validate_json(body)


def find_occurrence(mute: Mute, now: datetime) -> Mute:
    """Return `mute`. If it repeats, it has the times of its first occurrence that ends after `now`."""
    if not (mute.every and mute.start):
        return mute
    # Adding to a local time keeps its time of day across a change of the UTC offset.
    first_start = mute.start.astimezone(UTC if mute.every % timedelta(days=1) else ZoneInfo(mute.timezone))
    duration, index = mute.until - mute.start, max((now - mute.until) // mute.every, 0)
    while (start := (first_start + index * mute.every).astimezone(UTC)) + duration <= now:
        index += 1
    return mute.model_copy(update={"start": start, "until": start + duration})


def find_mute_end(alert: Alert, mutes: Sequence[Mute]) -> datetime | None:
    """Return the time until which `mutes` withhold `alert`, or None.

    They apply only while they cover each feature of the alert, in all its groups or on all its sensors.
    """
    mutes = [mute for mute in mutes if mute.incident in (None, alert.id) and mute.site in (None, alert.site)]
    if not mutes:
        return None
    features: list[str | None] = [feature.name for feature in alert.features]
    end_times = [
        _find_coverage_end(alert, [mute for mute in mutes if mute.feature in (None, feature)])
        for feature in features or [None]
    ]
    return min(filter(None, end_times)) if all(end_times) else None


def _find_coverage_end(alert: Alert, mutes: Sequence[Mute]) -> datetime | None:
    end_times = [mute.until for mute in mutes if mute.group is None and mute.sensor is None]
    for field, names in (("group", alert.groups), ("sensor", alert.sensors)):
        end_times_by_name = [[mute.until for mute in mutes if getattr(mute, field) == name] for name in names]
        if end_times_by_name and all(end_times_by_name):
            end_times.append(min(map(max, end_times_by_name)))
    return max(end_times, default=None)
