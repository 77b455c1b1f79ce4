// UI components shared by all views.

import { h } from "./dom.js";
import { updateState, state } from "./state.js";

const PAGE_SIZE = 50;

export function renderCard(title, hint, ...content) {
  return h("section.card", { key: title }, h("h2", title), hint && h("p.hint", hint), content);
}

export const renderColumns = (key, ...cards) => h("div.columns", { key }, cards);
export const renderNote = (...text) => h("p.muted", text);
export const renderBadge = (variant, text) => h(`span.badge.${variant}`, text);
export const renderBar = (fraction) =>
  h("span.bar", { "aria-hidden": "true" }, h("span", { style: `width:${100 * fraction}%` }));

/** Render `[label, value]` pairs as a definition list, skipping falsy pairs. */
export function renderFacts(...pairs) {
  return h(
    "dl.facts",
    pairs.filter(Boolean).map(([label, value]) => h("div", h("dt", label), h("dd", value))),
  );
}

export function renderTable(headings, rows) {
  const head = h(
    "thead",
    h(
      "tr",
      headings.map((heading) => h("th", { scope: "col" }, heading)),
    ),
  );
  return h(
    "div.scrollable",
    h(
      "table",
      head,
      h(
        "tbody",
        rows.map((cells) =>
          h(
            "tr",
            cells.map((cell) => h("td", cell)),
          ),
        ),
      ),
    ),
  );
}

/** Render a drop-down list of `[value, label]` options that sets `state[name]`. */
export function renderSelect(label, name, options, value, updateOptions) {
  const onchange = (event) => updateState({ [name]: event.target.value }, updateOptions);
  const optionElements = options.map(([option, text]) => h("option", { value: option }, text));
  return h("select", { key: name, "aria-label": label, title: label, value, onchange }, optionElements);
}

/** Return the visible prefix of `items`, and a button that extends it (false if all are visible). */
export function paginate(name, items, initialCount, updateOptions) {
  const limit = state[`shown ${name}`] ?? initialCount;
  const onclick = () => updateState({ [`shown ${name}`]: limit + PAGE_SIZE }, updateOptions);
  const moreButton =
    items.length > limit && h("button.more", { key: `more ${name}`, onclick }, `Show more (${items.length - limit})`);
  return [items.slice(0, limit), moreButton];
}

export function renderPagedTable(name, headings, items, renderCells, initialCount = 8) {
  const [visibleItems, moreButton] = paginate(name, items, initialCount);
  return [renderTable(headings, visibleItems.map(renderCells)), moreButton];
}
