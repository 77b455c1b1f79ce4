// Zoom controls that work without a mouse.

import { h } from "../dom.js";

export const isTouchScreen = matchMedia("(pointer: coarse)").matches;
export const ZOOM_HINT = isTouchScreen ? "Use the buttons to zoom." : "Drag to zoom; double-click to reset.";

export const renderToolButton = (label, symbol, onclick, disabled) =>
  h("button", { "aria-label": label, title: label, onclick, disabled }, symbol);

/** Render buttons that pan and zoom the time `range` within `bounds`. `setZoom(null)` resets the zoom. */
export function renderZoomButtons({ range: [from, to], bounds: [first, last], minWidth, isZoomed, setZoom }) {
  const width = to - from;
  const pan = (offset) => setZoom([from + offset, to + offset]);
  return h(
    "span.buttons",
    renderToolButton("Earlier", "‹", () => pan(Math.max(-width / 2, first - from)), from <= first),
    renderToolButton("Zoom in", "+", () => setZoom([from + width / 4, to - width / 4]), width <= minWidth),
    renderToolButton("Later", "›", () => pan(Math.min(width / 2, last - to)), to >= last),
    renderToolButton("Reset the zoom", "Reset", () => setZoom(null), !isZoomed),
  );
}
