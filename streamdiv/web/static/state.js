// UI state. It persists across refreshes and view changes, and in the tab's session storage across reloads.

const THEME_STORAGE_KEY = "streamdiv-theme";
// Reports that are opened from files share one storage area, so the key includes the path.
const STATE_STORAGE_KEY = `streamdiv-state ${location.pathname}`;

export const state = {
  site: null,
  search: "",
  zone: "site",
  // Views add their own entries, such as a zoom range, a map time or a page size.
  ...JSON.parse(accessStorage(() => sessionStorage.getItem(STATE_STORAGE_KEY))),
  theme:
    accessStorage(() => localStorage.getItem(THEME_STORAGE_KEY)) ??
    (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light"),
};

/** State that ends when the user leaves the view, such as an open prompt, an error message or a playback. */
export let viewState = {};

/** Apply `changes` to the state and render. With `reload`, also load the view's data again. */
export function updateState(changes, { reload = false } = {}) {
  Object.assign(state, changes);
  dispatchEvent(new CustomEvent("statechange", { detail: { changes, reload } }));
}

export function updateViewState(changes, options) {
  Object.assign(viewState, changes);
  updateState({}, options);
}

export function clearViewState() {
  viewState = {};
}

export function saveState() {
  accessStorage(() => sessionStorage.setItem(STATE_STORAGE_KEY, JSON.stringify(state)));
}

export function toggleTheme() {
  updateState({ theme: state.theme === "dark" ? "light" : "dark" });
  accessStorage(() => localStorage.setItem(THEME_STORAGE_KEY, state.theme));
}

function accessStorage(operation) {
  try {
    return operation();
  } catch {
    return null; // Mail previews and some private windows have no storage.
  }
}
