// The history of one series (a sensor's feature), in the form that charts and summaries use.

import { getJson, isLive, ApiError } from "./api.js";
import { toMillis } from "./format.js";

export const FLAGS = { good: 1, notEvaluated: 2, suspect: 3, fail: 4 };
const TOTAL_TOLERANCE = 0.01; // Relative; allows for the rounding of scored values.
const seriesCache = new WeakMap();

/** Return the series within `span`, or all of it. A report holds one resolution, so it ignores `span`. */
export async function loadSeries({ site, group, sensor, feature, signalType }, span) {
  const [since, until] = (span ?? []).map((time) => new Date(time).toISOString());
  const query = { site, group, sensor, feature, since, until };
  const history = await getJson("history", query, [site, group, sensor, feature]).catch((error) => {
    if (isLive || !(error instanceof ApiError)) throw error;
    return { sensor, feature, time: [] };
  });
  if (!seriesCache.has(history))
    seriesCache.set(history, { sensor, feature, points: listHistoryPoints(history, signalType) });
  return seriesCache.get(history);
}

/** Convert one trace of an incident's evidence to a series. */
export function getTraceSeries(evidence, trace) {
  const toPoint = (time, i) => ({
    time: toMillis(time),
    value: trace.observed[i],
    expected: trace.expected[i],
    lower: trace.low[i],
    upper: trace.high[i],
  });
  if (!seriesCache.has(trace)) {
    const allPoints = evidence.times.map(toPoint).filter((point) => point.value != null);
    // Between readings, a trace repeats the last value without an expected value, which would break up the band.
    const predictedPoints = allPoints.filter((point) => point.expected != null);
    const points = predictedPoints.length ? predictedPoints : allPoints;
    seriesCache.set(trace, { sensor: trace.sensor, feature: trace.feature, points });
  }
  return seriesCache.get(trace);
}

/** A point's `value` is what was scored, such as a counter's rate. `reading` is the raw value, if different. */
function listHistoryPoints(history, signalType) {
  const points = history.time.map((time, i) => ({
    time: toMillis(time),
    value: (history.scored_value ?? history.value)[i],
    reading: history.scored_value && history.value[i],
    expected: history.expected[i],
    lower: history.lower[i],
    upper: history.upper[i],
    flag: history.flag[i],
    check: history.check[i],
    isAfterGap: history.after_gap[i],
  }));
  if (signalType !== "counter") return points;
  // Until a counter is recognized, its totals are scored, and they do not belong on an axis of rates.
  const isTotal = ({ value, reading }) => reading == null || Math.abs(value - reading) <= TOTAL_TOLERANCE * reading;
  const firstRateIndex = points.findIndex((point) => !isTotal(point));
  return firstRateIndex < 0 ? [] : points.slice(firstRateIndex);
}

export const selectPoints = ({ points }, [from, to]) => points.filter(({ time }) => time >= from && time <= to);
export const getResidual = ({ value, expected }) => (value == null || expected == null ? null : value - expected);

/** Return the size of a point's deviation from its expected value, in the direction of `change` if that has one. */
function measureDeviation(point, change) {
  const sign = { higher: 1, lower: -1 }[change];
  return sign ? sign * getResidual(point) : Math.abs(getResidual(point));
}

export function findLargestDeviation(points, change) {
  return points
    .filter((point) => getResidual(point) != null)
    .reduce(
      (largest, point) =>
        largest && measureDeviation(largest, change) >= measureDeviation(point, change) ? largest : point,
      null,
    );
}
