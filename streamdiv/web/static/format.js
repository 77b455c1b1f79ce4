// Formatting of times, durations and numbers. A time is epoch milliseconds or an ISO 8601 string.

import { isLive } from "./api.js";

const MINUTE = 60_000;
let zone, zoneFormatter;

export function setTimeZone(name) {
  if (name === zone) return;
  const fields = { year: "numeric", month: "numeric", day: "numeric", hour: "numeric", minute: "numeric" };
  try {
    zoneFormatter = new Intl.DateTimeFormat("en-US", { ...fields, hourCycle: "h23", timeZone: name });
    zone = name;
  } catch {
    setTimeZone("UTC"); // The browser's time zone database may be older than the daemon's.
  }
}

export const getTimeZone = () => zone;
export const toMillis = (time) => new Date(time).getTime();

/** Return the UTC offset of the selected time zone at `time`, in milliseconds. */
export function getZoneOffset(time) {
  const minute = Math.floor(toMillis(time) / MINUTE) * MINUTE;
  const parts = Object.fromEntries(zoneFormatter.formatToParts(minute).map(({ type, value }) => [type, Number(value)]));
  return Date.UTC(parts.year, parts.month - 1, parts.day, parts.hour, parts.minute) - minute;
}

/** Return the instant that `text`, such as "2026-03-02T10:00", denotes in the selected time zone. */
export function parseLocalTime(text) {
  const wallTime = toMillis(`${text}Z`);
  return new Date(wallTime - getZoneOffset(wallTime - getZoneOffset(wallTime)));
}

const splitLocalTime = (time) => new Date(toMillis(time) + getZoneOffset(time)).toUTCString().split(" ");

/** Format a date. The dashboard omits the current year; a report, which may be read years later, never does. */
export function formatDate(time) {
  const [, day, month, year] = splitLocalTime(time);
  return `${Number(day)} ${month}${isLive && Number(year) === new Date().getFullYear() ? "" : ` ${year}`}`;
}

export function formatTime(time, { seconds = false } = {}) {
  return `${formatDate(time)} ${splitLocalTime(time)[4].slice(0, seconds ? 8 : 5)}`;
}

/** Format `ms` in its two largest units, such as "2 h 10 min". */
export function formatDuration(ms) {
  const units = [
    ["d", 86_400],
    ["h", 3600],
    ["min", 60],
    ["s", 1],
  ];
  const resolutionSeconds = Math.abs(ms) < 5 * MINUTE ? 1 : 60;
  const seconds = Math.round(Math.abs(ms) / 1000 / resolutionSeconds) * resolutionSeconds;
  const first = units.findIndex(([, size]) => seconds >= size);
  if (first < 0) return `${formatNumber(Math.abs(ms) / 1000, 2)} s`;
  const [[unit, size], [smallUnit, smallSize] = []] = units.slice(first);
  const remainder = Math.floor((seconds % size) / smallSize);
  return `${Math.floor(seconds / size)} ${unit}${remainder ? ` ${remainder} ${smallUnit}` : ""}`;
}

/** Parse an API duration, such as "1h30m", into milliseconds. */
export function parseDuration(text) {
  const sizes = { d: 86_400_000, h: 3_600_000, m: MINUTE, s: 1000, ms: 1 };
  return [...text.matchAll(/(\d+)(ms|[dhms])/g)].reduce((sum, [, count, unit]) => sum + count * sizes[unit], 0);
}

export function formatNumber(value, digits = 3) {
  const omitFraction = Math.abs(value) >= 10 ** digits;
  if (Math.abs(value) >= 1e12 || (value && Math.abs(value) < 1e-5)) return value.toExponential(digits - 1);
  const text = value.toLocaleString(
    "en",
    omitFraction ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits },
  );
  return text.replace("-", "−");
}

/** Return the unit of the values that are scored, which for a counter are hourly rates. */
export const getScoredUnit = (unit, signalType) =>
  signalType === "counter" ? `${unit ?? "units"}/h` : signalType === "switch" ? null : unit;

export const formatQuantity = (value, unit, digits) => formatNumber(value, digits) + (unit ? `\u00a0${unit}` : "");
export const formatSigned = (value, unit) => (value > 0 ? "+" : "") + formatQuantity(value, unit);
export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const formatPercent = (fraction) => `${Math.round(fraction * 100)}%`;

/** Format a score. A value below the alert threshold is never rounded up to 1.0. */
export const formatScore = (value) =>
  value >= 100 ? formatNumber(value) : (value < 1 ? Math.min(value, 0.9) : value).toFixed(1);

/** Format at most `maxCount` items, such as "a, b and 3 more". */
export function formatList(list, maxCount = 3) {
  const items = list.length > maxCount ? [...list.slice(0, maxCount - 1), `${list.length - maxCount + 1} more`] : list;
  return items.length > 1 ? `${items.slice(0, -1).join(", ")} and ${items.at(-1)}` : (items[0] ?? "");
}
