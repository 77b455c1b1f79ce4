// Line charts over time: a sensor's readings with their expected band, and the residuals of several sensors.

import { h, svg } from "../dom.js";
import { formatNumber, formatQuantity, formatSigned, formatTime } from "../format.js";
import { FLAGS, getResidual, selectPoints } from "../series.js";
import { TIME_AXIS_HEIGHT, createScale, renderTimeAxis, renderValueAxis } from "./axes.js";
import { getColor } from "./container.js";
import { clipToArea, renderSvgChart } from "./svg.js";

export const MAX_RESIDUAL_LINES = 6;
const TITLE_HEIGHT = 24;
const TOOLTIP_DIGITS = 5;
const FLAG_LABELS = { 1: "good", 2: "not evaluated", 3: "suspect", 4: "fail" };
const LINE_DASHES = ["none", "6 3", "2 2"];

/**
 * Render `series` with its band, its flags and its `peers`. `intervals` are shaded, and the point `marker` is circled.
 * `range` is the visible time range, and `setZoom` changes it.
 */
export function renderReadingsChart({ series, peers, title, unit, marker, ...options }) {
  const points = selectPoints(series, options.range);
  const peerPoints = peers.map((peer) => selectPoints(peer, options.range));
  const renderMarks = (x, y) => {
    const renderLine = (name, linePoints, field) =>
      svg(`path.line.${name}`, { d: formatLinePath(linePoints, x, (point) => point[field], y) });
    const renderFlags = (name) => {
      const flaggedPoints = points.filter((point) => point.flag === FLAGS[name] && point.value != null);
      const dots = flaggedPoints.map((point) => `M${x(point.time).toFixed(1)},${y(point.value).toFixed(1)}h0`);
      return svg(`path.flags.${name}`, { d: dots.join("") });
    };
    return [
      peerPoints.map((linePoints) => renderLine("peer", linePoints, "value")),
      svg("path.band", { d: formatBandPath(points, x, y) }),
      renderLine("expected", points, "expected"),
      renderLine("observed", points, "value"),
      renderFlags("suspect"),
      renderFlags("fail"),
      marker && svg("circle.marker", { cx: x(marker.time), cy: y(marker.value), r: 6 }),
    ];
  };
  const formatValue = (value) => formatQuantity(value, unit, TOOLTIP_DIGITS);
  const describePoint = (point) => [
    point.value != null && `${series.sensor}: ${formatValue(point.value)}`,
    point.reading != null && `reading ${formatNumber(point.reading, 10)}`,
    point.expected != null && `expected ${formatValue(point.expected)}`,
    point.lower != null && `band ${formatNumber(point.lower, TOOLTIP_DIGITS)} to ${formatValue(point.upper)}`,
    point.flag && `flag: ${FLAG_LABELS[point.flag]}${point.check ? ` (${point.check})` : ""}`,
    ...describeNearestValues(peers, peerPoints, point.time, ({ value }) => value, formatValue),
  ];
  return renderTimeChart({
    ...options,
    label: `Readings of ${series.sensor}, ${series.feature}`,
    title,
    inputs: [series, peers.length, ...peers, marker?.time],
    valueRange: computeValueRange(points, peerPoints.flat()),
    hoverPoints: points,
    renderMarks,
    describePoint,
  });
}

export function renderReadingsLegend({ hasPeers, flags, hasIntervals }) {
  const renderEntry = (swatch, label) => h("span", h(`i.swatch.${swatch}`), label);
  return h(
    "p.legend",
    renderEntry("stroke.observed", "observed"),
    renderEntry("stroke.expected", "expected"),
    renderEntry("band", "expected band"),
    hasPeers && renderEntry("stroke.peer", "peers"),
    ["suspect", "fail"].map((name) => flags.has(FLAGS[name]) && renderEntry(`dot.${name}`, name)),
    hasIntervals && renderEntry("interval", "incident"),
  );
}

/** Render observed minus expected for each of `seriesList`, with a legend. */
export function renderResidualChart({ seriesList, title, unit, ...options }) {
  const pointLists = seriesList.map((series) => selectPoints(series, options.range));
  const getStyle = (i) => ({
    stroke: getColor(i ? `cluster-${i - 1}` : "observed"),
    "stroke-dasharray": LINE_DASHES[i % LINE_DASHES.length],
  });
  const formatValue = (value) => formatSigned(value, unit);
  const renderLegendEntry = (series, i) =>
    h("span", svg("svg.sample", svg("path.line", { d: "M0,6h22", ...getStyle(i) })), series.sensor);
  return [
    renderTimeChart({
      ...options,
      label: "Observed minus expected, by sensor",
      title,
      inputs: [seriesList.length, ...seriesList],
      valueRange: computeExtent([0, ...pointLists.flat().map(getResidual)]),
      hoverPoints: pointLists.flat(),
      renderMarks: (x, y) =>
        pointLists.map((points, i) =>
          svg("path.line", { d: formatLinePath(points, x, getResidual, y), ...getStyle(i) }),
        ),
      describePoint: ({ time }) => describeNearestValues(seriesList, pointLists, time, getResidual, formatValue),
    }),
    h("p.legend", seriesList.map(renderLegendEntry)),
  ];
}

function renderTimeChart({ key, label, title, height, range, intervals, setZoom, inputs, ...content }) {
  const buildFigure = (width) => {
    const bounds = { y: TITLE_HEIGHT, width, height: height - TITLE_HEIGHT - TIME_AXIS_HEIGHT };
    const { area, y, axis } = renderValueAxis(content.valueRange, bounds);
    const x = createScale(range, [area.x, area.x + area.width]);
    const renderInterval = (interval) => {
      const [left, right] = interval.map((time) => x(Math.max(range[0], Math.min(range[1], time))));
      const isVisible = interval[0] <= range[1] && interval[1] >= range[0];
      return isVisible && svg("rect.interval", { ...area, x: left, width: Math.max(right - left, 1) });
    };
    return {
      area,
      marks: [
        svg("text.heading", { x: 0, y: 9 }, title),
        intervals.map(renderInterval),
        axis,
        clipToArea(area, content.renderMarks(x, y)),
        !content.hoverPoints.length &&
          svg("text", { x: area.x + area.width / 2, y: area.y + area.height / 2 }, "no readings in this period"),
        renderTimeAxis(area, x),
      ],
      getTooltipLines(position) {
        const point = findNearestPoint(content.hoverPoints, x.invert(position.x));
        return point && [formatTime(point.time, { seconds: true }), ...content.describePoint(point).filter(Boolean)];
      },
      isHorizontalZoom: true,
      onZoom: (box) => setZoom(box && [box.x, box.x + box.width].map(x.invert)),
    };
  };
  return renderSvgChart({ key, label, height, inputs: [...range, title, String(intervals), ...inputs] }, buildFigure);
}

function describeNearestValues(seriesList, pointLists, time, getValue, formatValue) {
  return pointLists.map((points, i) => {
    const value = getValue(findNearestPoint(points, time) ?? {});
    return value != null && `${seriesList[i].sensor}: ${formatValue(value)}`;
  });
}

function findNearestPoint(points, time) {
  const getDistance = (point) => Math.abs(point.time - time);
  return points.reduce((nearest, point) => (getDistance(point) < getDistance(nearest) ? point : nearest), points[0]);
}

/** Split `points` into runs without a gap or a null value. */
function splitIntoRuns(points, getValue) {
  const runs = [];
  points.forEach((point, i) => {
    if (getValue(point) == null) return;
    if (!i || point.isAfterGap || getValue(points[i - 1]) == null) runs.push([]);
    runs.at(-1).push(point);
  });
  return runs;
}

const formatVertices = (run, x, getY) => run.map((point) => `${x(point.time).toFixed(1)},${getY(point).toFixed(1)}`);

function formatLinePath(points, x, getValue, y) {
  // The zero-length segment gives an isolated point a round cap, which makes it visible.
  const formatRun = (run) => `M${formatVertices(run, x, (point) => y(getValue(point))).join(" ")}h0`;
  return splitIntoRuns(points, getValue).map(formatRun).join("");
}

function formatBandPath(points, x, y) {
  const formatRun = (run) => {
    const [upper, lower] = ["upper", "lower"].map((field) => formatVertices(run, x, (point) => y(point[field])));
    return `M${[...upper, ...lower.reverse()].join(" ")}z`;
  };
  return splitIntoRuns(points, (point) => point.lower)
    .map(formatRun)
    .join("");
}

function computeExtent(values) {
  const known = values.filter((value) => value != null);
  return known.length ? [Math.min, Math.max].map((reducer) => known.reduce((a, b) => reducer(a, b))) : [0, 1];
}

/** Return the range of the readings and expected values, extended by nearby band and peer values only. */
function computeValueRange(points, peerPoints) {
  const ownValues = points.flatMap((point) => [point.value, point.expected]);
  const otherValues = [
    ...points.flatMap((point) => [point.lower, point.upper]),
    ...peerPoints.map(({ value }) => value),
  ];
  if (!points.length) return computeExtent(otherValues);
  const [bottom, top] = computeExtent(ownValues);
  // Distant values, such as a faulty peer's or the wide band of a warm-up, would flatten the line.
  const margin = (top - bottom) / 2 || Infinity;
  return computeExtent([
    bottom,
    top,
    ...otherValues.filter((value) => value >= bottom - margin && value <= top + margin),
  ]);
}
