// Calls to the service, which lives one folder above the console.

import { t } from "./i18n.js";
import { adminKey, forgetKey } from "./preferences.js";
import { queryString, redraw } from "./router.js";

const ROOT = new URL("../", document.baseURI);

export class ApiError extends Error {
  constructor({ message, code }, status) {
    super(message);
    Object.assign(this, { code, status });
  }
}

async function send(method, path, { query, body, tenant, signal, key, idempotencyKey } = {}) {
  const headers = { "authorization": `Bearer ${key ?? adminKey()}`, "content-type": "application/json" };
  if (tenant) headers["x-longtalk-tenant"] = tenant;
  if (idempotencyKey) headers["idempotency-key"] = idempotencyKey;
  const request = { method, headers, signal, body: JSON.stringify(body), cache: "no-store" };
  const response = await fetch(new URL(path + queryString(query), ROOT), request).catch((error) => {
    throw signal?.aborted ? error : new ApiError({ message: t("The service is not answering.") });
  });
  if (response.ok) return response;
  if (response.status === 401 && !key) {
    forgetKey();
    redraw();
  }
  const failure = await response.json().catch(() => null);
  throw new ApiError(failure?.error ?? { message: `HTTP ${response.status}` }, response.status);
}

export const call = async (method, path, options) => (await send(method, path, options)).json();

export const get = (path, query, options) => call("GET", path, { query, ...options });

/** The server-sent events of a POST, as `[name, data]`. */
export async function* events(path, options) {
  const reader = (await send("POST", path, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const frames = (unfinished + part.value).split("\n\n");
    unfinished = frames.pop();
    for (const frame of frames) {
      const found = /(?:^|\n)event: (\w+)\n(?:id: [^\n]*\n)?data: ([^\n]*)/.exec(frame);
      if (found) yield [found[1], JSON.parse(found[2])];
    }
  }
}

export async function download(path, filename, options) {
  const href = URL.createObjectURL(await (await send("GET", path, options)).blob());
  Object.assign(document.createElement("a"), { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const readSession = (id) => get(`admin/sessions/${encodeURIComponent(id)}`);

/** Calls on one session: `own` through its tenant's routes, and `admin` through the operator's. */
export function sessionApi({ id, tenant }) {
  return {
    own: (method, path, options) => call(method, `v1/sessions/${id}${path}`, { tenant, ...options }),
    admin: (method, path, options) => call(method, `admin/sessions/${id}${path}`, options),
  };
}
