// The densities of the residuals during an incident and in its reference.

import { h, svg } from "../dom.js";
import { formatSigned } from "../format.js";
import { state, updateState } from "../state.js";
import { createScale, renderXTicks } from "./axes.js";
import { clipToArea, renderSvgChart } from "./svg.js";

const HEIGHT = 240;
const AXIS_HEIGHT = 44;
const MAX_DENSITY = 1.05; // Leaves a margin above the peaks.

/** Render `reference` and `observed`, which peak at 1, over `residuals`. `span` is the range before zooming. */
export function renderDensityChart({ key, title, unit, residuals, reference, observed, span }) {
  const range = state[`zoom ${key}`] ?? span;
  const buildFigure = (width) => {
    const area = { x: 8, y: 0, width: width - 16, height: HEIGHT - AXIS_HEIGHT };
    const [x, y] = [createScale(range, [area.x, area.x + area.width]), createScale([0, MAX_DENSITY], [area.height, 0])];
    const renderCurve = (name, densities) => {
      const vertices = residuals.map((residual, i) => `${x(residual).toFixed(1)},${y(densities[i]).toFixed(1)}`);
      return [
        svg(`path.area.${name}`, { d: `M${x(residuals[0])},${y(0)} ${vertices.join(" ")}V${y(0)}z` }),
        svg(`path.line.${name}`, { d: `M${vertices.join(" ")}` }),
      ];
    };
    return {
      area,
      marks: [
        renderXTicks(area, x, ""),
        clipToArea(area, [renderCurve("expected", reference), renderCurve("observed", observed)]),
        svg("text.title", { x: width / 2, y: HEIGHT - 10 }, unit ? `${title} (${unit})` : title),
      ],
      getTooltipLines: (position) => [formatSigned(x.invert(position.x), unit)],
      isHorizontalZoom: true,
      onZoom: (box) => updateState({ [`zoom ${key}`]: box && [box.x, box.x + box.width].map(x.invert) }),
    };
  };
  const label = "The window's density against the reference's";
  return [
    h(
      "p.legend",
      h("span", h("i.swatch.stroke.observed"), "during the incident"),
      h("span", h("i.swatch.stroke.expected"), "reference"),
    ),
    renderSvgChart({ key, label, height: HEIGHT, inputs: [residuals, ...range] }, buildFigure),
  ];
}
