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

/** Writes a change within the page into the address, without drawing the page again. */
export function updateQuery(changes) {
  const { path, query } = currentRoute();
  history.replaceState(null, "", link(path.join("/"), { ...query, ...changes }));
}

export const redraw = () => dispatchEvent(new Event("hashchange"));
