// The heat map of scores by group and time. Merged rows and columns show their maximum, so peaks stay visible.

import { h, svg } from "../dom.js";
import { formatNumber, formatScore, formatTime } from "../format.js";
import { listIntervals } from "../incident-text.js";
import { getGroupUrl, getIncidentUrl } from "../links.js";
import { updateState, state } from "../state.js";
import { paginate } from "../widgets.js";
import { TIME_AXIS_HEIGHT, createScale, renderTimeAxis, measureMaxWidth } from "./axes.js";
import { truncateMiddle, getColor } from "./container.js";
import { ALERT_THRESHOLD, getScoreLevel, renderScoreLegend } from "./score-grid.js";
import { renderSvgChart, clipToArea } from "./svg.js";
import { renderZoomButtons } from "./zoom.js";

const MIN_VISIBLE_COLUMNS = 4;
const PIXELS_PER_COLUMN = 4;
const INITIAL_ROW_COUNT = 24;
const compareNames = new Intl.Collator("en", { numeric: true }).compare;

/**
 * Render the heat map. `span` is the time range before zooming. A click on an alert or a silence opens its incident
 * from `incidents`, and a click on any other cell sets the time of the map with the same `key`.
 */
export function renderHeatmap({ key, grid, groups, span, incidents = [], site }) {
  const zoom = state[`zoom ${key}`];
  const [from, last] = (zoom ?? span ?? [-Infinity, Infinity]).map((time) => grid.getColumn(time));
  const to = last + 1;
  const ranked = groups
    .map((name) => ({ name, members: [grid.rowByGroup.get(name)] }))
    .map((row) => ({ ...row, peak: grid.findPeakScore(row.members, from, to) || 0 }))
    .sort((a, b) => b.peak - a.peak);
  const [topRows, moreButton] = paginate(key, ranked, INITIAL_ROW_COUNT);
  const mergedRows = ranked.slice(topRows.length);
  // Sorted by name, so that adjacent groups stay together and rows keep their order across updates.
  const rows = [...topRows.sort((a, b) => compareNames(a.name, b.name))];
  if (mergedRows.length)
    rows.push({
      isMerged: true,
      name: `worst of ${formatNumber(mergedRows.length)} more`,
      members: mergedRows.flatMap((row) => row.members),
    });

  const silences = incidents
    .filter((incident) => incident.kind === "silence")
    .flatMap((incident) =>
      topRows.flatMap((row, rowIndex) =>
        listIntervals(incident, "groups", row.name, site).map((interval) => ({ interval, rowIndex })),
      ),
    );

  const setZoom = (range) => updateState({ [`zoom ${key}`]: range });
  const handleCellClick = (row, score, begin, end) => {
    const members = new Set(row.members.map((member) => grid.groups[member]));
    const kind = score >= ALERT_THRESHOLD ? "anomaly" : !row.isMerged && "silence";
    const isInCell = (incident) =>
      incident.all_groups
        .filter((group) => members.has(group))
        .flatMap((group) => listIntervals(incident, "groups", group, site))
        .some(([first, last]) => first < end && last >= begin);
    const url = incidents
      .filter((incident) => incident.kind === kind && isInCell(incident))
      .map(({ id }) => getIncidentUrl(id))[0];
    if (url && url !== location.hash) location.hash = url;
    else updateState({ [`time ${key}`]: begin });
  };
  const rowHeight = Math.floor(Math.max(17, Math.min(30, 300 / rows.length)));
  const buildFigure = (width) => {
    const labels = rows.map((row) => truncateMiddle(row.name, width < 500 ? 18 : 26));
    const left = Math.min(measureMaxWidth(labels) + 10, width >> 1);
    const area = { x: left, y: 0, width: width - left - 8, height: rows.length * rowHeight };
    const stride = Math.ceil(((to - from) * PIXELS_PER_COLUMN) / Math.max(area.width, 100));
    const starts = Array.from({ length: Math.ceil((to - from) / stride) }, (_, i) => from + i * stride);
    const peaks = rows.map((row) => starts.map((start) => grid.findPeakScore(row.members, start, start + stride)));
    const edges = [from, starts.at(-1) + stride].map((column) => grid.getTime(column - 0.5));
    const [x, y] = [createScale(edges, [left, left + area.width]), createScale([0, rows.length], [0, area.height])];
    const findCell = (position) => [
      Math.min(Math.floor(position.y / rowHeight), rows.length - 1),
      Math.min(Math.floor(((position.x - left) / area.width) * starts.length), starts.length - 1),
    ];
    const unscoredWidth =
      (starts.findIndex((_, i) => peaks.some((row) => !Number.isNaN(row[i]))) * area.width) / starts.length;
    return {
      area,
      marks: [
        svg("image", { ...area, href: rasterizeScores(peaks), preserveAspectRatio: "none" }),
        rows.map((_, rowIndex) => svg("line.gap", { x1: left, x2: width, y1: y(rowIndex), y2: y(rowIndex) })),
        rows.map(({ name, isMerged }, rowIndex) => {
          const text = svg("text.ytick", { x: left - 8, y: y(rowIndex + 0.5) }, labels[rowIndex]);
          return isMerged ? text : svg("a", { href: getGroupUrl(site.site, name) }, text);
        }),
        clipToArea(
          area,
          silences.map(({ interval, rowIndex }) => {
            const [x1, x2] = interval.map(x);
            return svg("line.silence", { x1, x2, y1: y(rowIndex + 0.5), y2: y(rowIndex + 0.5) });
          }),
        ),
        unscoredWidth > 90 &&
          !zoom &&
          !span &&
          svg("text", { x: left + unscoredWidth / 2, y: area.height / 2 }, "no scores yet"),
        renderTimeAxis(area, x),
      ],
      getTooltipLines(position) {
        const [rowIndex, i] = findCell(position);
        const time = formatTime(grid.getTime(starts[i]), { seconds: grid.step < 60_000 });
        return [
          rows[rowIndex].name,
          time,
          Number.isNaN(peaks[rowIndex][i]) ? "no score" : `score ${formatScore(peaks[rowIndex][i])}`,
        ];
      },
      onClick(position) {
        const [rowIndex, i] = findCell(position);
        handleCellClick(rows[rowIndex], peaks[rowIndex][i], grid.getTime(starts[i]), grid.getTime(starts[i] + stride));
      },
      isHorizontalZoom: true,
      isZoomed: Boolean(zoom),
      onZoom: (box) => setZoom(box && [box.x, box.x + box.width].map((pixel) => x.invert(pixel) + grid.step / 2)),
    };
  };

  const inputs = [
    grid,
    incidents.length,
    JSON.stringify(silences),
    from,
    to,
    zoom,
    rows.map((row) => row.name).join("\n"),
  ];
  const getCenterTimes = (...columns) => columns.map((column) => grid.getTime(column + 0.5));
  return [
    renderSvgChart(
      {
        key: `heatmap ${key}`,
        label: "Scores by group and time",
        height: rows.length * rowHeight + TIME_AXIS_HEIGHT,
        inputs,
      },
      buildFigure,
    ),
    h(
      "div.tools",
      renderScoreLegend({ silence: silences.length > 0 }),
      renderZoomButtons({
        range: getCenterTimes(from, last),
        bounds: getCenterTimes(0, grid.columns - 1),
        minWidth: MIN_VISIBLE_COLUMNS * grid.step,
        isZoomed: Boolean(zoom),
        setZoom,
      }),
    ),
    moreButton,
  ];
}

/** Return an image's data: URL with one pixel per cell, transparent where there is no score. */
function rasterizeScores(peaks) {
  const canvas = h("canvas", { width: peaks[0].length, height: peaks.length });
  const context = canvas.getContext("2d", { willReadFrequently: true });
  peaks.forEach((row, y) =>
    row.forEach((peak, x) => {
      if (Number.isNaN(peak)) return;
      context.fillStyle = getColor(`level-${getScoreLevel(peak)}`);
      context.fillRect(x, y, 1, 1);
    }),
  );
  return canvas.toDataURL();
}
