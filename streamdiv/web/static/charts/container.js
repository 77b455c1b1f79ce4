// Chart containers and their redraw logic. The content comes from svg.js or plotly.js.

import { h } from "../dom.js";
import { getTimeZone } from "../format.js";
import { state } from "../state.js";

const MIN_WIDTH = 100; // A narrower chart is hidden, or too small for its axes.
const drawnCharts = new Set();
const colorCache = {};
let isDragging;

addEventListener("pointerdown", (event) => (isDragging = Boolean(event.target.closest?.(".chart"))), true);
for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => (isDragging = false), true);

export const truncateMiddle = (text, maxLength) =>
  text.length > maxLength ? `${text.slice(0, maxLength / 2 - 1)}…${text.slice(-maxLength / 2)}` : text;

export function getColor(name) {
  return (colorCache[`${state.theme} ${name}`] ??= getComputedStyle(document.documentElement)
    .getPropertyValue(`--${name}`)
    .trim());
}

/**
 * Render a container that calls `drawContent(element, width)` once `isReady()`, and again when `inputs`, the theme,
 * the time zone or the width changes. `element.dispose`, if set, is called after the chart is removed from the page.
 */
export function renderChartContainer({ key, label, height, inputs, isReady = () => true }, drawContent) {
  const draw = (element) => {
    element.style.height = `${height}px`;
    element.setAttribute("aria-label", label);
    const dependencies = [...inputs, height, state.theme, getTimeZone(), element.clientWidth];
    if (isDragging || element.clientWidth < MIN_WIDTH || !isReady()) return;
    if (dependencies.every((input, i) => input === element.inputs?.[i])) return;
    element.inputs = dependencies;
    drawContent(element, element.clientWidth);
    drawnCharts.add(element);
  };
  return h("div.chart", { key, role: "figure", style: `height:${height}px`, draw });
}

export function drawCharts() {
  for (const element of drawnCharts) if (!element.isConnected && drawnCharts.delete(element)) element.dispose?.();
  for (const element of document.querySelectorAll(".chart")) element.draw(element);
}
