// The cards that show an incident's residual distribution, and what it affected.

import { renderDensityChart } from "../charts/density.js";
import { h } from "../dom.js";
import { formatPercent, formatTime, getScoredUnit } from "../format.js";
import { listIntervals } from "../incident-text.js";
import { renderGroupLink, renderSensorLink } from "../links.js";
import { renderBar, renderCard, renderPagedTable } from "../widgets.js";

const MIN_VISIBLE_DENSITY = 0.02; // Relative to a curve's peak. The axis omits the tails below it.

export function renderDensityCard(incident, { densities, traces }, { units, signal_types: signalTypes }) {
  // Each curve is normalized to its own peak; otherwise a narrow density would flatten a wide one.
  const [reference, observed] = [densities.reference, densities.window].map((y) => y.map((d) => d / Math.max(...y)));
  return renderCard(
    "Residual distribution",
    "A shifted curve is an offset, a wider one is noise, and a second mode is a second operating state.",
    renderDensityChart({
      key: `density ${incident.id}`,
      title: `${densities.feature}, observed − expected`,
      unit: getScoredUnit(units[densities.feature], signalTypes[densities.feature]),
      residuals: densities.difference,
      reference,
      observed,
      span: computeResidualRange(
        densities.difference.filter((_, i) => Math.max(reference[i], observed[i]) >= MIN_VISIBLE_DENSITY),
        traces.filter((trace) => trace.feature === densities.feature),
      ),
    }),
  );
}

/** Return the range of `residuals`, limited to the extent of `traces`, as a kernel's tail reaches impossible values. */
function computeResidualRange(residuals, traces) {
  const values = traces.flatMap((trace) => [...trace.observed, ...trace.expected]).filter((value) => value != null);
  const limit = (values.length && Math.max(...values) - Math.min(...values)) || Infinity;
  return [Math.max(residuals[0], -limit), Math.min(residuals.at(-1), limit)];
}

/** Render every sensor and feature of the incident, with its period and its fraction of the time under alert. */
export function renderAttributionCard(incident, affectedSensors, site) {
  if (!affectedSensors.length && !incident.all_features.length) return null;
  const renderTable = (heading, kind, entries) => {
    const rows = entries.map(({ name, label }) => {
      const intervals = listIntervals(incident, kind, name, site);
      return { label, intervals, duration: intervals.reduce((sum, [start, end]) => sum + end - start, 0) };
    });
    rows.sort((a, b) => b.duration - a.duration);
    const totalDuration = rows.reduce((sum, row) => sum + row.duration, 0);
    const renderCells = ({ label, intervals, duration }) => {
      const fraction = totalDuration ? duration / totalDuration : 1 / rows.length;
      return [
        label,
        h("time", formatTime(intervals[0][0])),
        h("time", formatTime(intervals.at(-1)[1])),
        [formatPercent(fraction), renderBar(fraction)],
      ];
    };
    const headings = [heading, "From", "Until", "Share"];
    return rows.length > 0 && renderPagedTable(`${kind} ${incident.id}`, headings, rows, renderCells);
  };
  const toSensorEntry = ({ group, sensor }) => ({
    name: sensor,
    label: [
      renderSensorLink(incident.site, group, sensor),
      group !== sensor && [" ", h("span.aside", "in ", renderGroupLink(incident.site, group))],
    ],
  });
  return renderCard(
    "Attribution",
    "Everything that the incident affected, and its share of the time under alert.",
    renderTable("Sensor", "sensors", affectedSensors.map(toSensorEntry)),
    renderTable(
      "Feature",
      "features",
      incident.all_features.map((name) => ({ name, label: name })),
    ),
  );
}
