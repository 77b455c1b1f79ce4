// The grid of scores by group and time, and its color levels.

import { decodeBase64 } from "../api.js";
import { h } from "../dom.js";

export const ALERT_THRESHOLD = 1;
const LEVELS = [
  [-Infinity, "normal"],
  [0.5, "raised"],
  [ALERT_THRESHOLD, "alert: 1–2"],
  [2, "2–4"],
  [4, "4+"],
];
const gridCache = new WeakMap();

export const getScoreLevel = (score) =>
  Number.isNaN(score) ? null : LEVELS.findLastIndex(([lowerBound]) => score >= lowerBound);

export function renderScoreLegend({ silence = false, cross = false } = {}) {
  const renderEntry = (swatch, label) => h("span", h(`i.swatch.${swatch}`), label);
  return h(
    "p.legend",
    renderEntry("unknown", "no score"),
    LEVELS.map(([, label], level) => renderEntry(`level-${level}`, label)),
    silence && renderEntry("silent", "silence"),
    cross && h("span", "✕ silent"),
  );
}

export function getScoreGrid(response) {
  if (!gridCache.has(response)) gridCache.set(response, new ScoreGrid(response));
  return gridCache.get(response);
}

class ScoreGrid {
  constructor({ groups, start, step, columns, scores }) {
    Object.assign(this, { groups, start, step, columns, cells: new Float32Array(decodeBase64(scores).buffer) });
    this.rowByGroup = new Map(groups.map((group, row) => [group, row]));
  }

  getTime(column) {
    return this.start + column * this.step;
  }

  getColumn(time) {
    return Math.max(0, Math.min(this.columns - 1, Math.floor((time - this.start) / this.step)));
  }

  /** Return the time of the highest score of `groups` within `span`, or the span's start if they have no score. */
  findPeakTime(groups = this.groups, span = [-Infinity, Infinity]) {
    const [first, last] = span.map((time) => this.getColumn(time));
    let [peakScore, peakColumn] = [-Infinity, first];
    for (const group of groups.filter((group) => this.rowByGroup.has(group))) {
      const scores = this.cells.subarray(this.rowByGroup.get(group) * this.columns);
      for (let column = first; column <= last; column++) {
        if (scores[column] > peakScore) [peakScore, peakColumn] = [scores[column], column];
      }
    }
    return this.getTime(peakColumn + 0.5);
  }

  /** Return the highest score of `rows` in the columns [`from`, `to`), or NaN if there is none. */
  findPeakScore(rows, from, to = from + 1) {
    let peakScore = -Infinity;
    for (const row of rows) {
      const first = row * this.columns;
      for (let i = first + from, end = first + Math.min(to, this.columns); i < end; i++) {
        if (this.cells[i] > peakScore) peakScore = this.cells[i];
      }
    }
    return peakScore === -Infinity ? NaN : peakScore;
  }
}
