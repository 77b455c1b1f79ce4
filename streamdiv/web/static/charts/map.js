// The sensor map, colored by each group's score at the time selected with a slider.

import { h, svg } from "../dom.js";
import { formatScore, formatTime, toMillis } from "../format.js";
import { getEndTime } from "../incident-text.js";
import { getGroupUrl, getSensorUrl } from "../links.js";
import { state, updateState, updateViewState, viewState } from "../state.js";
import { renderNumberAxes, createScale, measureMaxWidth } from "./axes.js";
import { truncateMiddle, getColor } from "./container.js";
import { ALERT_THRESHOLD, getScoreLevel, renderScoreLegend } from "./score-grid.js";
import { containsPoint, renderSvgChart } from "./svg.js";
import { renderToolButton } from "./zoom.js";

const MAX_POINTS = 1000;
const MAX_LABELS = 24;
const MAX_ALERT_LABELS = 6; // Above `MAX_LABELS` groups, only the highest scores under alert are labeled.
const MAX_LARGE_POINTS = 300; // Above this, points are drawn smaller so that they overlap less.
const HEIGHT = 340;
const MARGIN_PIXELS = 28;
const HOVER_PIXELS = 20;
const MAX_PLAYBACK_FRAMES = 200;
const FRAME_INTERVAL_MS = 150;
const LABEL_HEIGHT = 13;
const LABEL_GAP_PIXELS = 9;
const LABEL_DIRECTIONS = [
  [0, -1],
  [1, 0],
  [-1, 0],
  [0, 1],
];

const hasPosition = ([, x, y]) => x != null && y != null;
export const hasPositions = (sensors) => sensors.groups.some((group) => group.sensors.some(hasPosition));

/**
 * Render the map.
 * The slider covers `span` and starts at `defaultTime`. Sensors in a silence of `incidents` are crossed out.
 * If there are `highlightedGroups`, the others are dimmed.
 */
export function renderMap({
  key,
  grid,
  site,
  sensors,
  incidents,
  span = [-Infinity, Infinity],
  defaultTime = Infinity,
  highlightedGroups = [],
}) {
  const [first, last] = span.map((time) => grid.getColumn(time));
  const selectedTime = state[`time ${key}`];
  const column = Math.max(first, Math.min(last, grid.getColumn(selectedTime ?? defaultTime)));
  const selectColumn = (next) =>
    updateState({ [`time ${key}`]: next >= last && defaultTime === Infinity ? null : grid.getTime(next + 0.5) });
  const time = formatTime(grid.getTime(column), { seconds: grid.step < 60_000 });

  const stopPlayback = () => updateViewState({ playback: null });
  const startPlayback = () => {
    const playback = { stride: Math.ceil((last - first) / MAX_PLAYBACK_FRAMES) };
    const showFrame = (next) => {
      if (viewState.playback !== playback) return; // It was paused, or the user left the view.
      selectColumn(Math.min(next, last));
      if (next >= last) stopPlayback();
      else setTimeout(showFrame, FRAME_INTERVAL_MS, next + playback.stride);
    };
    viewState.playback = playback;
    showFrame(column < last ? column : first);
  };
  const zoom = state[`map zoom ${key}`];
  const setZoom = (bounds) => updateState({ [`map zoom ${key}`]: bounds });
  const getScore = (group) =>
    grid.rowByGroup.has(group) ? grid.findPeakScore([grid.rowByGroup.get(group)], column) : NaN;
  const silences = listSilences(incidents, site, grid.getTime(column), grid.getTime(column + 1));
  const isSilent = (group, sensor) => silences.some(({ groups, names }) => groups.has(group) && names.has(sensor));
  const highlighted = new Set(highlightedGroups);
  const isHighlighted = (group) => !highlighted.size || highlighted.has(group);
  const bounds = zoom ?? computeBounds(sensors.groups);
  const zoomIn = () => setZoom(computeZoomedBounds(sensors.groups, bounds));
  const buildFigure = (width) =>
    buildMapFigure(computeMarks(sensors.groups, getScore, isHighlighted, isSilent), {
      site: site.site,
      geographic: sensors.geographic,
      width,
      bounds,
      isZoomed: Boolean(zoom),
      setZoom,
    });
  return [
    renderSvgChart(
      {
        key: `map ${key}`,
        label: `Map of scores at ${time}`,
        height: HEIGHT,
        inputs: [grid, sensors, column, silences.length, state.search, zoom],
      },
      buildFigure,
    ),
    h(
      "div.tools",
      h(
        "button",
        { onclick: viewState.playback ? stopPlayback : startPlayback },
        viewState.playback ? "Pause" : "Play",
      ),
      h("input", {
        type: "range",
        min: first,
        max: last,
        value: String(column),
        "aria-label": "Time on the map",
        "aria-valuetext": time,
        oninput: (event) => {
          viewState.playback = null;
          selectColumn(Number(event.target.value));
        },
      }),
      h("output", time),
    ),
    h(
      "div.tools",
      renderScoreLegend({ cross: silences.length > 0 }),
      h(
        "span.buttons",
        renderToolButton("Zoom the map in", "+", zoomIn),
        h("button", { onclick: () => setZoom(null), disabled: !zoom }, "Show all"),
      ),
    ),
  ];
}

/** Return the groups and sensor names of each silence that overlaps the time range [`from`, `to`). */
function listSilences(incidents, site, from, to) {
  const overlaps = (incident, { start, end }) =>
    toMillis(start) < to && (end ? toMillis(end) : getEndTime(incident, site)) >= from;
  return incidents
    .filter((incident) => incident.kind === "silence")
    .flatMap((incident) =>
      incident.intervals.sensors
        .filter((interval) => overlaps(incident, interval))
        .map(({ names }) => ({ groups: new Set(incident.all_groups), names: new Set(names) })),
    );
}

const listPositions = (groups) =>
  groups
    .flatMap((group) => group.sensors)
    .filter(hasPosition)
    .map(([, x, y]) => [x, y]);

const computeBounds = (groups) =>
  [0, 1].map((axis) => computeExtent(listPositions(groups).map((position) => position[axis])));

/** Halve `bounds` around the median of the positions in them, which is where labels are most likely omitted. */
function computeZoomedBounds(groups, bounds) {
  const visible = listPositions(groups).filter((position) =>
    bounds.every(([low, high], axis) => position[axis] >= low && position[axis] <= high),
  );
  return bounds.map(([low, high], axis) => {
    const center =
      visible.map((position) => position[axis]).sort((a, b) => a - b)[visible.length >> 1] ?? (low + high) / 2;
    return [center - (high - low) / 4, center + (high - low) / 4];
  });
}

/** Return the points and labels to draw: one point per sensor or, above `MAX_POINTS` sensors, per group. */
function computeMarks(groups, getScore, isHighlighted, isSilent) {
  const computeMean = (members, axis) => members.reduce((sum, member) => sum + member[axis], 0) / members.length;
  const locatedGroups = groups
    .map(({ name, sensors }) => ({
      name,
      members: sensors.filter(hasPosition),
      value: getScore(name),
      isHighlighted: isHighlighted(name),
      isSilent: sensors.some(([sensor]) => isSilent(name, sensor)),
    }))
    .filter(({ members }) => members.length)
    .map((group, index) => ({
      ...group,
      index,
      x: computeMean(group.members, 1),
      y: computeMean(group.members, 2),
      level: getScoreLevel(group.value),
    }))
    .sort((a, b) => (a.value || 0) - (b.value || 0)); // The highest scores are drawn last, on top.
  const isAggregated = locatedGroups.reduce((sum, group) => sum + group.members.length, 0) > MAX_POINTS;
  const stride = Math.ceil(locatedGroups.length / MAX_POINTS);
  const isAlerted = (group) => group.value >= ALERT_THRESHOLD || group.isSilent;
  const listSensorPoints = (group) =>
    group.members.map(([sensor, x, y]) => ({ ...group, sensor, x, y, isSilent: isSilent(group.name, sensor) }));
  const points = isAggregated
    ? locatedGroups.filter((group) => isAlerted(group) || group.index % stride === 0)
    : locatedGroups.flatMap(listSensorPoints);
  const alertedGroups = locatedGroups.filter(isAlerted).reverse();
  const labeledGroups =
    locatedGroups.length <= MAX_LABELS
      ? [...new Set([...alertedGroups, ...locatedGroups.toSorted((a, b) => a.index - b.index)])]
      : alertedGroups.slice(0, MAX_ALERT_LABELS);
  const getTop = (group) => (isAggregated ? group.y : Math.max(...group.members.map((member) => member[2])));
  return {
    points,
    labels: labeledGroups.map((group) => ({ ...group, y: getTop(group), isAlerted: isAlerted(group) })),
  };
}

function buildMapFigure({ points, labels }, { site, geographic, width, bounds, isZoomed, setZoom }) {
  // A degree of longitude is shorter than one of latitude.
  const aspectRatio = geographic ? 1 / Math.max(0.05, Math.cos(((bounds[1][0] + bounds[1][1]) * Math.PI) / 360)) : 1;
  const { area, x, y, axes } = renderNumberAxes(
    { width, height: HEIGHT, suffixes: geographic ? ["°E", "°N"] : ["", ""] },
    (area) => fitScales(bounds, area, aspectRatio, isZoomed ? 0 : MARGIN_PIXELS),
  );
  const isDense = points.length > MAX_LARGE_POINTS;
  const getRadius = (point) => (isDense ? 3 : 5) + (point.value >= ALERT_THRESHOLD ? 2.5 : 0);
  const isVisible = (mark) => containsPoint(area, { x: x(mark.x), y: y(mark.y) });
  const visiblePoints = points.filter(isVisible);
  const renderPoint = (point) =>
    svg("circle.point", {
      cx: x(point.x),
      cy: y(point.y),
      r: getRadius(point),
      fill: getColor(point.level == null ? "card" : `level-${point.level}`),
      opacity: !point.isHighlighted && 0.35,
    });
  const renderCross = (point) => svg("path.cross", { d: `M${x(point.x) - 7},${y(point.y) - 7}l14,14m0,-14l-14,14` });
  const toPixels = (mark) => ({ ...mark, x: x(mark.x), y: y(mark.y) });
  const findPoint = (position) => {
    const computeDistance = (point) => Math.hypot(x(point.x) - position.x, y(point.y) - position.y);
    return visiblePoints
      .filter((point) => computeDistance(point) <= HOVER_PIXELS)
      .reduce(
        (nearest, point) => (nearest && computeDistance(nearest) < computeDistance(point) ? nearest : point),
        null,
      );
  };
  return {
    area,
    marks: [
      axes,
      svg("g", { stroke: getColor("peer"), "stroke-width": isDense ? 0.4 : 1 }, visiblePoints.map(renderPoint)),
      visiblePoints.filter((point) => point.isSilent).map(renderCross),
      renderLabels(labels.filter(isVisible).map(toPixels), visiblePoints.map(toPixels), area),
    ],
    getTooltipLines(position) {
      const point = findPoint(position);
      if (!point) return null;
      const { name, sensor, value, isSilent } = point;
      return [
        sensor && sensor !== name ? `${sensor} in ${name}` : name,
        isSilent ? "silent" : Number.isNaN(value) ? "no score" : `group's score ${formatScore(value)}`,
      ];
    },
    onClick(position) {
      const point = findPoint(position);
      if (point)
        location.hash = point.sensor ? getSensorUrl(site, point.name, point.sensor) : getGroupUrl(site, point.name);
    },
    isZoomed,
    isTouchPannable: isZoomed,
    onZoom: (box) =>
      setZoom(box && [[box.x, box.x + box.width].map(x.invert), [box.y + box.height, box.y].map(y.invert)]),
  };
}

/**
 * Render each of `labels`, in order, on a side of its point where it overlaps no earlier label and no point.
 * A label with no such side is omitted until the user zooms in, except that an alert's label may cover a point.
 */
function renderLabels(labels, points, area) {
  const boxes = [];
  const overlaps = (a, b) =>
    Math.abs(a.x - b.x) < (a.width + (b.width ?? LABEL_GAP_PIXELS)) / 2 && Math.abs(a.y - b.y) < LABEL_HEIGHT;
  return labels.map((label) => {
    const text = truncateMiddle(label.name, 18);
    const width = measureMaxWidth([text]);
    const [dx, dy] = [width / 2 + LABEL_GAP_PIXELS, LABEL_HEIGHT / 2 + LABEL_GAP_PIXELS];
    const clampX = (x) => Math.max(area.x + width / 2, Math.min(area.x + area.width - width / 2, x));
    const candidates = LABEL_DIRECTIONS.map(([right, down]) => ({
      x: clampX(label.x + right * dx),
      y: label.y + down * dy,
      width,
    })).filter((box) => containsPoint(area, box) && !boxes.some((other) => overlaps(box, other)));
    const box =
      candidates.find((item) => !points.some((point) => overlaps(item, point))) ?? (label.isAlerted && candidates[0]);
    if (!box) return null;
    boxes.push(box);
    return svg(label.isAlerted ? "text.name.alerted" : "text.name", { x: box.x, y: box.y }, text);
  });
}

const computeExtent = (values) => [Math.min, Math.max].map((reducer) => values.reduce((a, b) => reducer(a, b)));

/** Return scales that fit the bounds `margin` pixels inside `area`, with equal distance scales on both axes. */
function fitScales([[west, east], [south, north]], area, aspectRatio, margin) {
  const unitsPerPixel = Math.max(
    (east - west) / (area.width - 2 * margin),
    ((north - south) * aspectRatio) / (area.height - 2 * margin),
  );
  const size = unitsPerPixel > 1e-9 ? unitsPerPixel : 0.01; // Sensors at a single position have zero extent.
  const computeRange = (middle, pixels) => [middle - (pixels * size) / 2, middle + (pixels * size) / 2];
  return {
    x: createScale(computeRange((west + east) / 2, area.width), [area.x, area.x + area.width]),
    y: createScale(computeRange((south + north) / 2, area.height / aspectRatio), [area.y + area.height, area.y]),
  };
}
