// The card that charts one sensor's readings. The sensor, group and incident views share it.

import { getJson } from "../api.js";
import { renderReadingsChart, renderReadingsLegend } from "../charts/time-series.js";
import { ZOOM_HINT, renderZoomButtons } from "../charts/zoom.js";
import { h } from "../dom.js";
import { getScoredUnit } from "../format.js";
import { getSensorUrl } from "../links.js";
import { loadSeries } from "../series.js";
import { state, updateState } from "../state.js";
import { paginate, renderCard, renderNote } from "../widgets.js";

const INITIAL_CHART_COUNT = 3;
const INITIAL_BUTTON_COUNT = 12;
const MAX_PEERS = 3;
const MIN_ZOOM_WIDTH_MS = 100;
const [SINGLE_CHART_HEIGHT, STACKED_CHART_HEIGHT] = [360, 270];
const SCORED_QUANTITIES = { counter: "rate per hour", switch: "fraction of time on" };

const getSensorKey = ({ group, sensor }) => JSON.stringify([group, sensor]);

export const getZoom = (key) => state[`readings zoom ${key}`];
export const setZoom = (key, range) => updateState({ [`readings zoom ${key}`]: range }, { reload: true });

export function formatChartTitle({ feature, unit, signal_type: signalType }) {
  const name = [feature, SCORED_QUANTITIES[signalType]].filter(Boolean).join(", ");
  const scoredUnit = getScoredUnit(unit, signalType);
  return scoredUnit ? `${name} (${scoredUnit})` : name;
}

/**
 * Load the charts of the sensor selected from `candidates`, a list of `{group, sensor}`, or else of `fallback`.
 * `features` restricts and orders the charts, if the sensor has any of them. `span` is the time range before zooming.
 */
export async function loadReadings({ key, site, candidates, fallback = candidates[0], features = [], span }) {
  const selected = candidates.find((item) => getSensorKey(item) === state[`sensor ${key}`]) ?? fallback;
  const groupTotals = (await getJson("series", { site, group: selected.group })).filter(
    (totals) => totals.group === selected.group,
  );
  const sensorTotals = groupTotals.filter((totals) => totals.sensor === selected.sensor);
  const requestedTotals = features.flatMap((feature) => sensorTotals.filter((totals) => totals.feature === feature));
  const allTotals = requestedTotals.length ? requestedTotals : sensorTotals;
  const loadChart = async (totals) => {
    const loadMember = ([group, sensor]) =>
      loadSeries(
        { site, group, sensor, feature: totals.feature, signalType: totals.signal_type },
        getZoom(key) ?? span,
      );
    const members = [[totals.group, totals.sensor], ...totals.peers.slice(0, MAX_PEERS)];
    const [series, ...peers] = await Promise.all(members.map(loadMember));
    return { totals, series, peers };
  };
  const [visibleTotals] = paginateCharts(key, allTotals);
  const charts = await Promise.all(visibleTotals.map(loadChart));
  return { key, site, candidates, selected, groupTotals, allTotals, charts };
}

const paginateCharts = (key, allTotals) => paginate(`charts ${key}`, allTotals, INITIAL_CHART_COUNT, { reload: true });

/**
 * Render the result of `loadReadings` over `span`. `getAnnotations(chart)` returns a chart's shaded `intervals`, and
 * optionally its `marker` and `caption`.
 */
export function renderReadingsCard(readings, span, getAnnotations) {
  const { key, charts, allTotals = [] } = readings;
  const range = getZoom(key) ?? span;
  const annotations = charts.map(getAnnotations);
  const renderChart = ({ totals, series, peers }, i) => [
    annotations[i].caption,
    renderReadingsChart({
      key: `readings ${totals.feature}`,
      series,
      peers,
      title: formatChartTitle(totals),
      unit: getScoredUnit(totals.unit, totals.signal_type),
      height: charts.length > 1 ? STACKED_CHART_HEIGHT : SINGLE_CHART_HEIGHT,
      intervals: annotations[i].intervals,
      marker: annotations[i].marker,
      range,
      setZoom: (zoom) => setZoom(key, zoom),
    }),
  ];
  const tools = h(
    "div.tools",
    { key: "tools" },
    renderReadingsLegend({
      hasPeers: charts.some(({ peers }) => peers.length),
      flags: new Set(charts.flatMap(({ series }) => series.points.map((point) => point.flag))),
      hasIntervals: annotations.some(({ intervals }) => intervals.length),
    }),
    renderZoomButtons({
      range,
      bounds: span,
      minWidth: MIN_ZOOM_WIDTH_MS,
      isZoomed: Boolean(getZoom(key)),
      setZoom: (zoom) => setZoom(key, zoom),
    }),
  );
  return renderCard(
    "Observed and expected readings",
    `Healthy readings stay mostly inside the band. ${ZOOM_HINT}`,
    readings.candidates?.length > 1 && renderSensorButtons(readings),
    charts.length ? [tools, charts.map(renderChart)] : renderNote("No value of this sensor has been processed."),
    paginateCharts(key, allTotals)[1],
  );
}

function renderSensorButtons({ key, site, candidates, selected }) {
  const [visibleCandidates, moreButton] = paginate(`sensors ${key}`, candidates, INITIAL_BUTTON_COUNT);
  const renderButton = (item) =>
    h(
      "button",
      {
        key: getSensorKey(item),
        title: `In ${item.group}`,
        "aria-pressed": String(item === selected),
        onclick: () => updateState({ [`sensor ${key}`]: getSensorKey(item) }, { reload: true }),
      },
      item.sensor,
    );
  return h(
    "div.buttons",
    { key: "sensors", role: "group", "aria-label": "Sensor" },
    [...new Set([...visibleCandidates, selected])].map(renderButton),
    moreButton,
    h("a.aside", { key: "link", href: getSensorUrl(site, selected.group, selected.sensor) }, "Open its page ›"),
  );
}
