"""Resolution of the field order in ambiguous dates such as 01/02/2026."""

from itertools import pairwise

from streamdiv.core.errors import UserError
from streamdiv.core.times import HOUR, to_datetime
from streamdiv.inputs.file_settings import DateOrder
from streamdiv.inputs.files.errors import translate_duckdb_errors
from streamdiv.inputs.files.timestamps.formats import TimestampFormat
from streamdiv.inputs.files.timestamps.parser import TimestampParser
from streamdiv.inputs.tabular.sql import Database

type HoursByOrder = dict[DateOrder, set[int]]
"""For each order that parses the most rows, the hours since the epoch that have readings."""

_MIN_SPAN_RATIO = 10  # a wrong order turns a step of one day into one of a month


def resolve_date_orders(database: Database, parsers: list[TimestampParser], configured_order: DateOrder | None) -> None:
    """Set `date_order` of each parser that has an ambiguous format, or raise `UserError`."""
    ambiguous_parsers = [parser for parser in parsers if parser.candidate_orders]
    if configured_order:
        for parser in ambiguous_parsers:
            parser.date_order = configured_order
        return
    hours_by_parser = {parser: _query_hours(database, parser) for parser in ambiguous_parsers}
    pooled_hours: dict[tuple[str, str], HoursByOrder] = {}
    for parser, hours in hours_by_parser.items():
        pooled = pooled_hours.setdefault(key := _make_pooling_key(parser), hours)
        pooled_hours[key] = {order: pooled[order] | hours[order] for order in pooled if order in hours}
    for parser, hours in hours_by_parser.items():
        parser.date_order = _select_order(parser, hours, pooled_hours[_make_pooling_key(parser)])


def _select_order(parser: TimestampParser, hours: HoursByOrder, pooled_hours: HoursByOrder) -> DateOrder:
    """Decide by the file's dates, then its header, then all files with the same format, then convention."""
    if order := _infer_order(hours):
        return order
    if parser.declared_order and parser.declared_order in hours:
        return parser.declared_order
    if order := _infer_order(pooled_hours):
        return order
    ambiguous_format = _find_ambiguous_format(parser)
    if "}." in ambiguous_format.date_template and "dmy" in hours:
        return "dmy"  # by convention, dates with dots are never month first
    if len(set(map(frozenset, hours.values()))) == 1:  # every order gives the same dates
        return next(iter(hours))
    choices = [f"{order} (from {to_datetime(min(hours[order]) * HOUR):%d %B %Y})" for order in hours]
    raise UserError(
        f"{parser.table.label}: the order of day and month is ambiguous in dates such as "
        f"{parser.formats[ambiguous_format]!r}; pass --date-order {' or '.join(choices)}"
    )


def _find_ambiguous_format(parser: TimestampParser) -> TimestampFormat:
    return next(timestamp_format for timestamp_format in parser.formats if timestamp_format.candidate_orders)


def _make_pooling_key(parser: TimestampParser) -> tuple[str, str]:
    ambiguous_format = _find_ambiguous_format(parser)
    return ambiguous_format.date_template, ambiguous_format.year_directive


def _query_hours(database: Database, parser: TimestampParser) -> HoursByOrder:
    row_counts = {}
    for order in parser.candidate_orders:
        query = f"SELECT time // {HOUR}, count(time) FROM {parser.build_rows_sql(date_order=order)} GROUP BY 1"
        with translate_duckdb_errors(parser.table.label):
            row_counts[order] = {hour: count for hour, count in database.execute(query).fetchall() if count}
    max_total = max(sum(counts.values()) for counts in row_counts.values())
    return {order: set(counts) for order, counts in row_counts.items() if sum(counts.values()) == max_total}


def _infer_order(hours: HoursByOrder) -> DateOrder | None:
    """Return the only order, or one that is continuous across midnight and spans far less time than the others."""
    if len(hours) < 2:
        return next(iter(hours), None)
    spans = {order: max(values, default=0) - min(values, default=0) for order, values in hours.items()}
    best, runner_up, *_ = sorted(spans, key=spans.__getitem__)
    crosses_midnight = any(
        earlier // 24 != later // 24 and later - earlier < 24 for earlier, later in pairwise(sorted(hours[best]))
    )
    return best if crosses_midnight and _MIN_SPAN_RATIO * spans[best] < spans[runner_up] else None
