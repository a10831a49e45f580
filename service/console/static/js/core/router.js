// The address holds the whole view, after the `#`, so that any view can be bookmarked or sent.

export function currentRoute() {
  const [path, search] = location.hash.slice(1).split(/\?(.*)/s);
  return { path: path.split("/").filter(Boolean), query: Object.fromEntries(new URLSearchParams(search)) };
}

export function queryString(query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const link = (path, query) => `#/${path}${queryString(query)}`;

export function go(path, query) {
  location.hash = link(path, query);
}

/** Writes a change within the page into the address, without drawing the page again. Back undoes one that is a `step`. */
export function updateQuery(changes, { step = false } = {}) {
  const { path, query } = currentRoute();
  const address = link(path.join("/"), { ...query, ...changes });
  history[step ? "pushState" : "replaceState"](null, "", address);
  lastAddresses.set(path.join("/"), address);
}

/** Gives `set(name)`: an input handler that keeps its value in `filters` and in the address, and then calls `reload`. */
export const filterSetter = (filters, reload) => (name) => (value) => {
  filters[name] = value.trim();
  updateQuery(filters);
  reload();
};

const lastAddresses = new Map();

/** A link back to a page as it was left, with its filters and its place in a list. */
export const linkBack = (path) => lastAddresses.get(path) ?? link(path);

export const rememberAddress = () => lastAddresses.set(currentRoute().path.join("/"), location.hash);

export const redraw = () => dispatchEvent(new Event("hashchange"));
