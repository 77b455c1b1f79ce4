"""Parsing of column headings into a feature, a unit and, in some layouts, a sensor."""

import re
from collections import Counter
from collections.abc import Container
from typing import NamedTuple

from streamdiv.core.errors import UserError
from streamdiv.core.names import fold_name
from streamdiv.core.text import format_truncated_list
from streamdiv.core.units import is_unit
from streamdiv.inputs.files.vocabulary import STATISTICS, split_quantity
from streamdiv.inputs.tabular.names import make_name_key, normalize_name

_SERIAL_NUMBER = re.compile(
    r"(?:(?:LGR |SEN )?(?:S/N|SN|serial)[:# ]+#?|(?<![^\W_])(?=\d{6}))([A-Z]*\d[\dA-Z]*)", re.IGNORECASE
)
_BRACKETED_TEXT = re.compile(r"\s*[(\[]([^()\[\]]*)[)\]]")
_NAME_AND_UNIT = re.compile(r"(?P<name>.*?\S)(?: *, *| ?\[| \(|\((?=[°%]))(?P<unit>[^()\[\],]+)[)\]]?")
_SHORT_FEATURE_NAME = re.compile(r"[TPXYZ]|CO|NO|(field|feature)[ _]?\d+", re.IGNORECASE)
_MIN_QUANTITY_FRACTION = 0.25  # the list of known quantities is incomplete, so a few matches imply features


class Channel(NamedTuple):
    """The meaning of one value column."""

    feature: str
    unit: str = ""
    sensor: str | None = None
    """None if the row or the file identifies the sensor."""


def parse_heading(heading: str, default_unit: str = "") -> Channel:
    """Split a heading such as "Temp (°C)" or "Temp, °C" into a feature and a unit."""
    if match := _NAME_AND_UNIT.fullmatch(heading):
        unit = match["unit"].strip()
        if is_unit(unit) or (heading.endswith("]") and not match["unit"].isdecimal()):
            return Channel(match["name"], unit)
    name, *suffixes = heading.split(", ")  # a label may follow the unit
    return Channel(name, suffixes[0]) if suffixes and is_unit(suffixes[0]) else Channel(heading, default_unit)


def infer_channel_sensors(
    channels: list[Channel], shape: str | None, is_single_sensor: bool, listed_sensors: Container[str], label: str
) -> list[Channel]:
    """Decide whether the headings name sensors, features or both.

    `shape` is the setting. `is_single_sensor` is evidence from the other files, which serial numbers override.
    """
    names = [channel.feature for channel in channels]
    sensor_channels = [Channel("value", channel.unit, channel.feature) for channel in channels]
    quantity_count = count_quantities(names)
    has_features = shape == "features" or (is_single_sensor and not shape)
    if not has_features and 2 * sum(fold_name(name) in listed_sensors for name in names) > len(names):
        return sensor_channels
    if (quantity_count or has_features) and all(map(_has_serial_and_feature, names)):
        serial_channels = _split_by_serial_number(channels)
        if shape != "features" or len({channel.sensor for channel in serial_channels}) == 1:
            return serial_channels
    if has_features or (len(names) == 1 and not shape):
        return channels
    if split_channels := _split_by_quantity(channels):
        return split_channels
    units = {channel.unit for channel in channels}
    is_numbered = len({re.sub(r"\d+", "", make_name_key(name)) for name in names}) == 1
    if shape == "sensors" or (not quantity_count and len(units) == 1 and (is_numbered or "" not in units)):
        return sensor_channels
    quantity_count = sum(_is_quantity(name) or _is_quantity(re.sub(r"\d+m?$", "", name)) for name in names)  # T1, T2m
    if quantity_count >= _MIN_QUANTITY_FRACTION * len(names) or len(units - {""}) > 1:
        return channels
    raise UserError(
        f"{label} has no sensor column, and its columns ({format_truncated_list(names, 4)}) could be sensors or the "
        "features of one sensor; pass --shape sensors or --shape features"
    )


def count_quantities(names: list[str]) -> int:
    return sum(map(_is_quantity, names))


def has_serial_numbers(names: list[str]) -> bool:
    return all(map(_SERIAL_NUMBER.search, names))


def _split_by_quantity(channels: list[Channel]) -> list[Channel] | None:
    """Split headings such as `attic_temp` into sensor and feature, if all of them split and some share a feature."""
    split_channels = []
    for channel in channels:
        quantity, remainder = split_quantity(channel.feature) or ("", "")
        if make_name_key(remainder) in ("", *STATISTICS):
            return None
        split_channels.append(Channel(quantity, channel.unit, remainder))
    has_shared_feature = len({make_name_key(channel.feature) for channel in split_channels}) < len(split_channels)
    return split_channels if has_shared_feature else None


def _split_by_serial_number(channels: list[Channel]) -> list[Channel]:
    """Name each sensor by the logger's serial number, plus a probe id if the logger has that feature several times."""
    stripped_channels = [parse_heading(_strip_serial_numbers(channel.feature), channel.unit) for channel in channels]
    serial_numbers = [_SERIAL_NUMBER.findall(channel.feature) for channel in channels]
    keys = [
        (serials[0], make_name_key(channel.feature))
        for serials, channel in zip(serial_numbers, stripped_channels, strict=True)
    ]
    result, key_counts, ordinals = [], Counter(keys), Counter[tuple[str, str]]()
    for index, (channel, serials, key) in enumerate(zip(stripped_channels, serial_numbers, keys, strict=True)):
        logger_serial, probe_serial = serials[0], serials[-1]
        ordinals[key] += 1
        if key_counts[key] == 1:
            suffix = ""
        elif probe_label := re.search(r"LBL: ([^,)]+)", channels[index].feature):
            suffix = f"-{probe_label[1]}"
        elif probe_serial != logger_serial:
            suffix = f"-{probe_serial}"
        else:
            suffix = f"-{ordinals[key]}"
        result.append(channel._replace(sensor=logger_serial + suffix))
    return result


def _is_quantity(name: str) -> bool:
    return split_quantity(name) is not None or bool(_SHORT_FEATURE_NAME.fullmatch(name))


def _has_serial_and_feature(name: str) -> bool:
    return bool(_SERIAL_NUMBER.search(name) and make_name_key(_strip_serial_numbers(name)))


def _strip_serial_numbers(name: str) -> str:
    name = _BRACKETED_TEXT.sub(lambda match: "" if _SERIAL_NUMBER.search(match[1]) else match[0], name)
    return normalize_name(_SERIAL_NUMBER.sub("", name)).strip(" _-#,:")
