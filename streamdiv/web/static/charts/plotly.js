// Plotly charts in the page's theme. Plotly takes about a second to load, so only the Distributions view uses it.

import { h } from "../dom.js";
import { getColor, drawCharts, renderChartContainer } from "./container.js";
import { isTouchScreen } from "./zoom.js";

// Plotly's toolbar can upload a chart to a cloud service, and its maps fetch tiles; neither is used.
const CONFIG = {
  displayModeBar: false,
  showSendToCloud: false,
  showTips: false,
  typesetMath: false,
  doubleClick: "autosize",
};
let script;

/** Escape `text` for Plotly, which interprets HTML tags in every string. All user text must pass through this. */
export const escapeMarkup = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/** Render a Plotly chart. `buildFigure(width)` returns `{data, layout}`. The zoom persists while `key` is unchanged. */
export function renderPlotlyChart({ key, height, ...rest }, buildFigure) {
  return renderChartContainer({ key, height, ...rest, isReady: loadPlotly }, (element, width) => {
    const { data, layout } = buildFigure(width);
    Plotly.react(element, data, applyTheme({ ...layout, width, height, uirevision: key }, element.zoom), CONFIG);
    element.removeAllListeners("plotly_relayout");
    element.on("plotly_relayout", (change) => saveZoom(element, change));
    element.dispose = () => Plotly.purge(element);
  });
}

/** Start loading Plotly unless already started. Return whether it has loaded. */
export function loadPlotly() {
  if (!script) {
    const embeddedScript = document.getElementById("plotly");
    const src = embeddedScript
      ? URL.createObjectURL(new Blob([embeddedScript.text], { type: "text/javascript" }))
      : "static/plotly.min.js";
    const onerror = () => (script = null); // The daemon may be restarting; the next refresh retries.
    script = Object.assign(h("script", { src }), { onload: drawCharts, onerror });
    document.head.append(script);
  }
  return "Plotly" in window;
}

/** Save or clear the user's zoom, which Plotly would otherwise reset when new data changes an axis range. */
function saveZoom(element, change) {
  if (change["xaxis.autorange"]) {
    element.zoom = element.inputs = undefined;
    setTimeout(drawCharts);
  } else {
    element.zoom = {
      xaxis: { range: [...element.layout.xaxis.range] },
      yaxis: { range: [...element.layout.yaxis.range] },
    };
  }
}

function applyTheme(layout, zoom) {
  const defaultAxis = {
    gridcolor: getColor("grid"),
    zeroline: false,
    automargin: true,
    exponentformat: "none",
    uirevision: false,
  };
  return {
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: getColor("muted") },
    margin: { l: 8, r: 8, t: 8, b: 8 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    hoverlabel: {
      bgcolor: getColor("card"),
      bordercolor: getColor("line"),
      font: { color: getColor("text") },
      align: "left",
    },
    // A touch drag scrolls the page instead of zooming.
    dragmode: isTouchScreen ? false : "zoom",
    ...layout,
    xaxis: { ...defaultAxis, ...layout.xaxis, ...zoom?.xaxis },
    yaxis: { ...defaultAxis, ...layout.yaxis, ...zoom?.yaxis },
  };
}
