// Buttons that change the daemon's state, with confirmation prompts and error messages.

import { sendChange } from "../api.js";
import { h } from "../dom.js";
import { updateViewState, viewState } from "../state.js";

/** Send a request to the API, then show its error, if any, and the new state. */
export async function submitChange(method, route, body) {
  const failure = await sendChange(method, route, body).then(
    () => null,
    (error) => `That failed: ${error.message}`,
  );
  // A prompt stays open after a failure, so that a form keeps its input.
  updateViewState({ failure, prompt: failure && viewState.prompt }, { reload: true });
}

export const renderFailure = () =>
  viewState.failure && h("p.notice.sticky", { key: "failure", role: "alert" }, viewState.failure);

export const renderActionButton = (label, method, route, body) =>
  h("button", { key: label, onclick: () => submitChange(method, route, body) }, label);

/** Render a button that opens the prompt named `label`. */
export const renderPromptButton = (label) =>
  h("button", { key: label, onclick: () => updateViewState({ prompt: label, failure: null }) }, label);

export const renderCancelButton = () =>
  h(
    "button",
    { key: "cancel", type: "button", onclick: () => updateViewState({ prompt: null, failure: null }) },
    "Cancel",
  );

/**
 * Render `otherControls` and a button for each of `actions`, or the prompt of the action that the user chose.
 * An action is `{label, question, answer, route, body}`, and is posted once confirmed.
 */
export function renderActions(actions, otherControls) {
  const chosen = actions.find(({ label }) => label === viewState.prompt);
  if (!chosen)
    return h(
      "div.buttons",
      otherControls,
      actions.map(({ label }) => renderPromptButton(label)),
    );
  return h(
    "div.buttons",
    chosen.question,
    h("button.primary", { onclick: () => submitChange("POST", chosen.route, chosen.body ?? {}) }, chosen.answer),
    renderCancelButton(),
  );
}
