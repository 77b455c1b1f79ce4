// SVG charts with tooltips, click handling and drag to zoom.

import { h, svg } from "../dom.js";
import { renderChartContainer } from "./container.js";

const MIN_DRAG_PIXELS = 8; // A shorter drag is a click.
const DOUBLE_CLICK_INTERVAL_MS = 350;
const TOOLTIP_GAP_PIXELS = 12;

export const containsPoint = (area, { x, y }) =>
  x >= area.x && x <= area.x + area.width && y >= area.y && y <= area.y + area.height;

/** Wrap `marks` so that they are clipped to `area`. */
export const clipToArea = (area, marks) =>
  svg("svg", { ...area, viewBox: `${area.x} ${area.y} ${area.width} ${area.height}` }, marks);

/**
 * Render an SVG chart. `figure(width)` returns its `marks`, the interactive `area`, and handlers that take pixels:
 * `getTooltipLines(position)`, the optional `onClick(position)`, and `onZoom(box)`, where a null `box` resets the zoom.
 * With `isHorizontalZoom`, a drag selects only along the x axis. While `isZoomed`, a click waits for a possible
 * double click. A touch drag scrolls the page, or pans the chart if it `isTouchPannable`.
 */
export function renderSvgChart(options, figure) {
  return renderChartContainer(options, (element, width) => {
    if (!element.figure) addPointerListeners(element);
    element.figure = figure(width);
    element.style.touchAction = element.figure.isTouchPannable ? "none" : "";
    element.replaceChildren(svg("svg.drawing", { width, height: options.height }, element.figure.marks));
    updateTooltip(element);
  });
}

function addPointerListeners(element) {
  const selection = svg("rect.selection");
  let dragStart, hasDragged, clickTimer;
  const isPanning = (event) => event.shiftKey || event.pointerType === "touch";
  const getPointerPosition = (event) => {
    const { left, top } = element.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  };
  const setHoverPosition = (position) => {
    element.pointer = position;
    updateTooltip(element);
  };
  const endDrag = () => {
    dragStart = null;
    selection.remove();
  };

  element.addEventListener("pointerdown", (event) => {
    hasDragged = false;
    setHoverPosition(getPointerPosition(event));
    const isScrolling = event.pointerType === "touch" && !element.figure.isTouchPannable;
    if (event.button || isScrolling || !containsPoint(element.figure.area, getPointerPosition(event))) return;
    dragStart = getPointerPosition(event);
    element.setPointerCapture(event.pointerId);
  });
  element.addEventListener("pointermove", (event) => {
    const position = getPointerPosition(event);
    if (dragStart && Math.hypot(position.x - dragStart.x, position.y - dragStart.y) >= MIN_DRAG_PIXELS)
      hasDragged = true;
    setHoverPosition(dragStart && hasDragged ? null : position);
    if (!dragStart || !hasDragged || isPanning(event)) return;
    for (const [name, value] of Object.entries(computeSelectionBox(dragStart, position, element.figure)))
      selection.setAttribute(name, value);
    element.firstChild.append(selection);
  });
  element.addEventListener("pointerup", (event) => {
    const [from, position, { area, onZoom }] = [dragStart, getPointerPosition(event), element.figure];
    endDrag();
    if (!from || !hasDragged) return;
    const box = computeSelectionBox(from, position, element.figure);
    if (isPanning(event)) onZoom({ ...area, x: area.x + from.x - position.x, y: area.y + from.y - position.y });
    else if (Math.max(box.width, element.figure.isHorizontalZoom ? 0 : box.height) >= MIN_DRAG_PIXELS) onZoom(box);
  });
  element.addEventListener("pointercancel", () => {
    endDrag();
    setHoverPosition(null);
  });
  // For touch, pointerleave fires on release, which would hide the tooltip before it can be read.
  element.addEventListener("pointerleave", (event) => event.pointerType === "touch" || setHoverPosition(null));
  element.addEventListener("click", (event) => {
    clearTimeout(clickTimer);
    const [position, { area, onClick, isZoomed }] = [getPointerPosition(event), element.figure];
    if (hasDragged || event.detail > 1 || !onClick || !containsPoint(area, position)) return;
    if (isZoomed) clickTimer = setTimeout(onClick, DOUBLE_CLICK_INTERVAL_MS, position);
    else onClick(position);
  });
  element.addEventListener("dblclick", () => element.figure.onZoom(null));
}

function computeSelectionBox(from, to, { area, isHorizontalZoom }) {
  const computeExtent = (axis, length) => {
    const end = Math.max(area[axis], Math.min(area[axis] + area[length], to[axis]));
    return { [axis]: Math.min(from[axis], end), [length]: Math.abs(end - from[axis]) };
  };
  return { ...area, ...computeExtent("x", "width"), ...(!isHorizontalZoom && computeExtent("y", "height")) };
}

function updateTooltip(element) {
  const { pointer, figure } = element;
  const lines = pointer && containsPoint(figure.area, pointer) && figure.getTooltipLines(pointer);
  element.querySelector(".tooltip")?.remove();
  element.style.cursor = lines && figure.onClick ? "pointer" : "crosshair";
  if (!lines) return;
  const tooltip = element.appendChild(h("div.tooltip", lines.join("\n")));
  const computeOffset = (position, size, availableSize) =>
    position + TOOLTIP_GAP_PIXELS + size <= availableSize
      ? position + TOOLTIP_GAP_PIXELS
      : Math.max(0, position - TOOLTIP_GAP_PIXELS - size);
  tooltip.style.left = `${computeOffset(pointer.x, tooltip.offsetWidth, element.clientWidth)}px`;
  tooltip.style.top = `${computeOffset(pointer.y, tooltip.offsetHeight, element.clientHeight)}px`;
}
