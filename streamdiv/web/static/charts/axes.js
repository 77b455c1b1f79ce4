// Scales and axes for SVG charts.

import { h, svg } from "../dom.js";
import { getTimeZone, getZoneOffset } from "../format.js";

export const TIME_AXIS_HEIGHT = 62;
const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];
const TIME_STEPS = [
  [1, [1, 10, 100, 200, 500]],
  [SECOND, [1, 2, 5, 10, 15, 30]],
  [MINUTE, [1, 2, 5, 10, 15, 30]],
  [HOUR, [1, 2, 3, 6, 12]],
  [DAY, [1, 2, 4, 7, 14]],
].flatMap(([unit, counts]) => counts.map((factor) => factor * unit));
const MIN_VALUE_LABEL_WIDTH = 42; // Aligns the time axes of stacked charts, unless their labels are longer.
const VALUE_PADDING = 0.05; // Of the value range, on each side.
let measuringContext;

/** Return a linear function from values to pixels, with an `invert` method. */
export function createScale([first, last], [start, end]) {
  const slope = (end - start) / (last - first);
  const invert = (pixel) => first + (pixel - start) / slope;
  return Object.assign((value) => start + (value - first) * slope, { first, last, invert });
}

/** Return the width of the widest of `labels`, in pixels. */
export function measureMaxWidth(labels) {
  measuringContext ??= Object.assign(h("canvas").getContext("2d"), {
    font: `12px ${getComputedStyle(document.body).fontFamily}`,
  });
  return Math.ceil(Math.max(0, ...labels.map((label) => measuringContext.measureText(label).width)));
}

function formatTimeAxisTitle(offset) {
  const hours = offset / HOUR;
  if (getTimeZone() === "UTC") return "Time (UTC)";
  return `Time (${getTimeZone()}, UTC${hours < 0 ? "−" : "+"}${Math.abs(hours)})`;
}

/** Render a time axis below `area`. It uses the UTC offset at its midpoint, so ticks stay even across a DST change. */
export function renderTimeAxis(area, x) {
  const offset = getZoneOffset((x.first + x.last) / 2);
  const { step, times } = computeTimeTicks(x.first + offset, x.last + offset, Math.max(2, area.width / 75));
  const labels = times.map((time) => formatTimeLabel(new Date(time), step));
  const [bottom, right] = [area.y + area.height, area.x + area.width + 8];
  const clampCenter = (label, tickX) => Math.min(tickX, right - measureMaxWidth([label]) / 2);
  const renderTick = ([primary, secondary], i) => {
    const tickX = x(times[i] - offset);
    return [
      svg("line.tick", { x1: tickX, x2: tickX, y1: bottom, y2: bottom + 5 }),
      svg("text", { x: clampCenter(primary, tickX), y: bottom + 14 }, primary),
      secondary !== labels[i - 1]?.[1] && svg("text", { x: clampCenter(secondary, tickX), y: bottom + 29 }, secondary),
    ];
  };
  const title = formatTimeAxisTitle(offset);
  const middle = Math.min(area.x + area.width / 2, right - 0.6 * measureMaxWidth([title]));
  return [labels.map(renderTick), svg("text.title", { x: middle, y: bottom + 50 }, title)];
}

/** Render a vertical axis that covers `[low, high]` within `bounds`. Also return its scale and the plot's area. */
export function renderValueAxis([low, high], bounds) {
  const padding = VALUE_PADDING * (high - low || Math.abs(high) || 1);
  const y = createScale([low - padding, high + padding], [bounds.y + bounds.height, bounds.y]);
  const ticks = computeNumberTicks(y, bounds.height / 32, "");
  const left = Math.max(MIN_VALUE_LABEL_WIDTH, measureMaxWidth(ticks.map(([, label]) => label)) + 8);
  const area = { ...bounds, x: left, width: bounds.width - left - 8 };
  return { area, y, axis: renderYTicks(ticks, area, y) };
}

export function renderXTicks(area, x, suffix) {
  const [bottom, right] = [area.y + area.height, area.x + area.width + 8];
  return computeNumberTicks(x, Math.max(2.5, area.width / (suffix ? 90 : 70)), suffix).map(([value, label]) => [
    svg("line.gridline", { x1: x(value), x2: x(value), y1: area.y, y2: bottom }),
    svg("text", { x: Math.min(x(value), right - measureMaxWidth([label]) / 2), y: bottom + 12 }, label),
  ]);
}

function renderYTicks(ticks, area, y) {
  return ticks.map(([value, label]) => [
    svg("line.gridline", { x1: area.x, x2: area.x + area.width, y1: y(value), y2: y(value) }),
    svg("text.ytick", { x: area.x - 4, y: y(value) }, label),
  ]);
}

/** Render ticks and grid lines on both axes. `createScales(area)` returns `{x, y}` for the area inside the labels. */
export function renderNumberAxes({ width, height, suffixes }, createScales) {
  const computeArea = (left) => ({ x: left, y: 8, width: width - left - 8, height: height - 30 });
  const computeYTicks = (y) => computeNumberTicks(y, height / 60, suffixes[1]);
  const area = computeArea(
    measureMaxWidth(computeYTicks(createScales(computeArea(40)).y).map(([, label]) => label)) + 14,
  );
  const { x, y } = createScales(area);
  return { area, x, y, axes: [renderXTicks(area, x, suffixes[0]), renderYTicks(computeYTicks(y), area, y)] };
}

function listMultiples(step, first, last) {
  const start = Math.ceil(first / step);
  return Array.from({ length: Math.floor(last / step) - start + 1 }, (_, i) => (start + i) * step);
}

/** Return the smallest of 1, 2 or 5 times a power of ten that is at least `minStep`. */
function roundUpStep(minStep) {
  const power = 10 ** Math.floor(Math.log10(minStep));
  return power * ([1, 2, 5].find((factor) => factor * power >= minStep) ?? 10);
}

function computeNumberTicks({ first, last }, maxTickCount, suffix) {
  const step = roundUpStep((last - first) / maxTickCount);
  const decimals = Math.max(0, -Math.floor(Math.log10(step)));
  const formatTick = (value) =>
    value && (step >= 1e9 || step < 1e-8) ? value.toExponential(2) : value.toFixed(Math.min(decimals, 8));
  return listMultiples(step, first, last).map((value) => [value, formatTick(value).replace("-", "−") + suffix]);
}

function computeTimeTicks(first, last, maxTickCount) {
  const minStep = (last - first) / maxTickCount;
  const step = TIME_STEPS.find((item) => item >= minStep);
  if (step) return { step, times: listMultiples(step, first, last) };
  const months =
    [1, 2, 3, 6].find((factor) => factor * 30 * DAY >= minStep) ?? 12 * roundUpStep(Math.max(1, minStep / (365 * DAY)));
  const toMonthIndex = (time) => 12 * (new Date(time).getUTCFullYear() - 1970) + new Date(time).getUTCMonth();
  const times = listMultiples(months, toMonthIndex(first - 1) + 1, toMonthIndex(last)).map((month) =>
    Date.UTC(1970, month),
  );
  return { step: months * 30 * DAY, times };
}

/** Return a tick label's two lines, such as "14:00" and "2 Mar 2026". */
function formatTimeLabel(date, step) {
  const [, day, month, year] = date.toUTCString().split(" ");
  const dayAndMonth = `${Number(day)} ${month}`;
  if (step >= DAY) return [dayAndMonth, year];
  return [date.toISOString().slice(11, step >= MINUTE ? 16 : step >= SECOND ? 19 : 23), `${dayAndMonth} ${year}`];
}
