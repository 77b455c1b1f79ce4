// The dashboard's choice of how much history to show.

import { isLive } from "../api.js";
import { toMillis } from "../format.js";
import { state } from "../state.js";
import { renderSelect } from "../widgets.js";

const HOUR_MS = 3_600_000;
const PERIOD_HOURS = [
  ["", "All history"],
  ["720", "Last 30 days"],
  ["168", "Last week"],
  ["24", "Last day"],
  ["3", "Last 3 hours"],
];

export const renderPeriodSelect = () =>
  renderSelect("Period", "period", PERIOD_HOURS, state.period ?? "", { reload: true });

/** Return the selected time range, which ends at the site's watermark, or null for all history. */
export function getPeriodSpan({ watermark }) {
  return isLive && state.period && watermark
    ? [toMillis(watermark) - state.period * HOUR_MS, toMillis(watermark)]
    : null;
}
