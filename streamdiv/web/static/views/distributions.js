// The Distributions view: a 2-D embedding of the groups' windows, and their box plots.

import { getJson, isLive } from "../api.js";
import { truncateMiddle, getColor } from "../charts/container.js";
import { renderPlotlyChart, escapeMarkup } from "../charts/plotly.js";
import { h } from "../dom.js";
import { formatCount, formatList, formatTime } from "../format.js";
import { matchesSearch } from "../search.js";
import { state, updateState } from "../state.js";
import { renderCard, renderColumns, renderNote, paginate } from "../widgets.js";
import { renderStartupState } from "./health.js";

const SYMBOLS = ["circle", "square", "triangle-up", "cross", "pentagon"];
const OUTLIER_LABEL = -1;
const MAX_LABELS = 16;
const MAX_LABEL_LENGTH = 24;
const LABEL_SIZE = { width: 0.2, height: 0.06 }; // Approximate, in units of Hellinger distance.

export const getTitle = () => "Distributions";

export async function loadData({ site }) {
  return { features: site ? await getJson("distributions", { site: site.site }) : [] };
}

export function renderView({ status, site, features }) {
  if (!features.length) {
    return (
      renderStartupState(status, site) ??
      h(
        "div.lead",
        h("h1", "Nothing to compare"),
        h("p", "This view needs at least three groups with readings of one feature in the same window."),
      )
    );
  }
  // The order of the features changes with the data, so the selection is pinned.
  const selected = features.find(({ feature }) => feature === state.feature) ?? features[0];
  state.feature = selected.feature;
  const outlierNames = selected.groups.filter((group) => group.cluster === OUTLIER_LABEL).map((group) => group.name);
  const windowDescription = isLive
    ? "The current window"
    : `The recording's last window, which ended on ${formatTime(site.watermark)}`;
  const renderFeatureButton = (feature) =>
    h(
      "button",
      { key: feature, "aria-pressed": String(feature === selected.feature), onclick: () => updateState({ feature }) },
      feature,
    );
  const key = `${site.site} ${selected.feature}`;
  const [rows, moreButton] = paginate(
    "box plots",
    sortOutliersFirst(selected.groups).filter((group) => matchesSearch(group.name)),
    16,
  );
  return [
    h(
      "div.lead",
      h(
        "h1",
        outlierNames.length
          ? `${formatList(outlierNames)} ${outlierNames.length === 1 ? "stands" : "stand"} apart in ${selected.feature}`
          : `No group stands apart in ${selected.feature}`,
      ),
      h("p", `${windowDescription}. Standing apart for one window is a hint; an incident takes more evidence.`),
    ),
    features.length > 1 &&
      h(
        "div.buttons",
        features
          .map(({ feature }) => feature)
          .sort()
          .map(renderFeatureButton),
      ),
    renderColumns(
      "distributions",
      renderCard(
        "Which groups are alike",
        "Each mark is a group. The further apart two are, the more their readings differ; direction means nothing.",
        renderPlotlyChart(
          {
            key: `embedding ${key}`,
            label: "Groups placed by their divergences",
            height: 460,
            inputs: [selected, state.search],
          },
          () => buildEmbeddingFigure(selected.groups),
        ),
        selected.groups.length < site.groups.length &&
          renderNote(`${selected.groups.length} of ${formatCount(site.groups.length, "group")} are drawn.`),
      ),
      renderCard(
        "How they differ",
        "Each box holds the middle half of a group's readings.",
        rows.length
          ? renderPlotlyChart(
              {
                key: `box plots ${key}`,
                label: "The spread of each group's readings",
                height: 70 + 24 * rows.length,
                inputs: [selected, state.search, rows.length],
              },
              () => buildBoxPlotFigure(rows),
            )
          : renderNote("No group matches the search."),
        moreButton,
      ),
    ),
  ];
}

const getClusterColor = (cluster) =>
  getColor(cluster === OUTLIER_LABEL ? "observed" : `cluster-${cluster % SYMBOLS.length}`);

function sortOutliersFirst(groups) {
  const computeRadius = (group) => Math.hypot(group.x, group.y);
  return groups.toSorted(
    (a, b) => (b.cluster === OUTLIER_LABEL) - (a.cluster === OUTLIER_LABEL) || computeRadius(b) - computeRadius(a),
  );
}

function buildEmbeddingFigure(groups) {
  const clusters = [...new Set(groups.map((group) => group.cluster))].sort((a, b) => a - b);
  const inlierClusters = clusters.filter((cluster) => cluster !== OUTLIER_LABEL);
  // Outliers are labeled first. An overlapping label is merged into an outlier's, or else dropped.
  const labels = new Map();
  for (const group of sortOutliersFirst(groups).filter(({ name }) => matchesSearch(name))) {
    const isOverlapping = (other) =>
      Math.abs(other.x - group.x) < LABEL_SIZE.width && Math.abs(other.y - group.y) < LABEL_SIZE.height;
    const labelOwner = [...labels.keys()].find(isOverlapping);
    if (labelOwner?.cluster === OUTLIER_LABEL)
      labels.get(labelOwner).push(truncateMiddle(group.name, MAX_LABEL_LENGTH));
    else if (!labelOwner && labels.size < MAX_LABELS) labels.set(group, [truncateMiddle(group.name, MAX_LABEL_LENGTH)]);
  }
  const buildTrace = (cluster) => {
    const members = groups.filter((group) => group.cluster === cluster);
    return {
      name: cluster === OUTLIER_LABEL ? "Stands apart" : inlierClusters.length > 1 ? `Cluster ${cluster + 1}` : "Alike",
      mode: "markers+text",
      x: members.map((group) => group.x),
      y: members.map((group) => group.y),
      text: members.map((group) => escapeMarkup(formatList(labels.get(group) ?? [], 2))),
      textposition: "top center",
      textfont: { color: getColor(cluster === OUTLIER_LABEL ? "text" : "muted") },
      hovertext: members.map((group) => escapeMarkup(group.name)),
      hoverinfo: "text",
      cliponaxis: false,
      marker: {
        color: getClusterColor(cluster),
        symbol: cluster === OUTLIER_LABEL ? "diamond" : SYMBOLS[cluster % SYMBOLS.length],
        size: 12,
        opacity: 0.8,
      },
    };
  };
  // Hellinger distances are at most 1. A minimum axis range keeps similar groups from appearing scattered.
  const axisLimit = Math.max(0.5, ...groups.flatMap((group) => [Math.abs(group.x), Math.abs(group.y)])) * 1.15;
  const axis = { showticklabels: false, range: [-axisLimit, axisLimit] };
  return {
    data: clusters.map(buildTrace),
    layout: { showlegend: true, xaxis: axis, yaxis: { ...axis, scaleanchor: "x" } },
  };
}

function buildBoxPlotFigure(groups) {
  const buildBoxTrace = ({ cluster, quantiles }, row) => {
    const [lowerfence, q1, median, q3, upperfence] = quantiles.map((value) => [value]);
    return {
      type: "box",
      orientation: "h",
      y: [row],
      lowerfence,
      q1,
      median,
      q3,
      upperfence,
      line: { color: getClusterColor(cluster), width: 1.5 },
      hoverinfo: "skip",
    };
  };
  return {
    data: groups.map(buildBoxTrace),
    layout: {
      showlegend: false,
      xaxis: {
        title: { text: "← lower than expected   ·   higher →" },
        zeroline: true,
        zerolinecolor: getColor("peer"),
        showticklabels: false,
      },
      yaxis: {
        tickvals: groups.map((_, row) => row),
        ticktext: groups.map((group) => escapeMarkup(truncateMiddle(group.name, 20))),
        range: [groups.length - 0.5, -0.5],
        showgrid: false,
        fixedrange: true,
      },
    },
  };
}
