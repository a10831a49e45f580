// Longtalk's native API, called from a browser with a user token.

const RECONNECTIONS = 20; // In a row, a second apart: long enough for a replica to be replaced.

/** Longtalk's own answer that something failed. Any other error is the network's or a proxy's. */
export class ApiError extends Error {
  constructor({ message, code }) {
    super(message);
    this.code = code;
  }
}

let access;

async function request(method, path, { body, headers, signal } = {}) {
  for (let renewed = false; ; renewed = true) {
    access ??= fetch("token", { method: "POST" }).then((response) => response.json());
    const { url, token } = await access.catch(() => {
      access = undefined;
      throw new Error("The page's server gave no token.");
    });
    const response = await fetch(`${url}/v1/${path}`, {
      method,
      signal,
      body: body && JSON.stringify(body),
      headers: { Authorization: `Bearer ${token}`, ...headers },
    });
    if (response.ok) return response;
    if (response.status !== 401 || renewed) throw new ApiError((await response.json()).error);
    access = undefined; // It has expired.
  }
}

export async function call(method, path, body) {
  return (await request(method, path, { body })).json();
}

/** The server-sent events of a response. `EventSource` cannot send a token, so they are read here. */
async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unread = "", read; !(read = await reader.read()).done; ) {
    const blocks = (unread + read.value).split("\n\n");
    unread = blocks.pop();
    for (const block of blocks) {
      const fields = Object.fromEntries(block.split("\n").map((line) => line.split(/: (.*)/s)));
      if (fields.data) yield { name: fields.event, id: fields.id, data: JSON.parse(fields.data) };
    }
  }
}

/** Takes a detached turn, or joins it if `key` has been sent before. `onText` gets the whole reply so far. */
export async function takeTurn(session, { content, key }, onText, signal) {
  const start = { body: { content, stream: true, detach: true }, headers: { "Idempotency-Key": key }, signal };
  let lastId;
  for (let text = "", failures = 0; ; ) {
    try {
      if (!lastId) text = "";
      const response = lastId
        ? await request("GET", `sessions/${session}/stream`, { headers: { "Last-Event-ID": lastId }, signal })
        : await request("POST", `sessions/${session}/turns`, start);
      for await (const { name, id, data } of events(response)) {
        if (name === "done") return data;
        if (name === "error") throw new ApiError(data.error);
        [lastId, failures] = [id, 0];
        onText((text += data.content ?? ""));
      }
      throw new Error("The connection was lost.");
    } catch (error) {
      if (error instanceof ApiError || signal.aborted || ++failures > RECONNECTIONS) throw error;
      await new Promise((resolve) => setTimeout(resolve, failures > 1 ? 1000 : 0));
    }
  }
}
