// The page. The address names the open chat, and Longtalk holds everything but a turn that is still running.

import { ApiError, call, takeTurn } from "./longtalk.js";

const $ = (id) => document.getElementById(id);
const openChat = () => location.hash.match(/^#(sess_\w+)$/)?.[1];
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

// A question is stored together with its reply, so until then the page keeps it, through any reload.
const pending = {
  get: (chat) => JSON.parse(sessionStorage.getItem(chat)),
  set: (chat, turn) => sessionStorage.setItem(chat, JSON.stringify(turn)),
  clear: (chat) => sessionStorage.removeItem(chat),
};

let messages = [];
let showing = new AbortController();

/** An event handler that shows its failure on the page. */
const reporting = (action) => (event) =>
  action(event).catch((error) => {
    if (error.name !== "AbortError") $("error").textContent = error.message;
  });

async function drawSidebar(signal) {
  const { data } = await call("GET", "sessions?sort=updated_at&limit=100");
  signal.throwIfAborted();
  const replaced = data.map((chat) => pending.get(chat.id)?.replaces);
  const rows = data.filter((chat) => !replaced.includes(chat.id));
  $("chats").replaceChildren(...rows.map(sidebarRow));
}

function sidebarRow({ id, title }) {
  const name = title ?? pending.get(id)?.content ?? "Untitled";
  const onclick = reporting(async () => {
    if (!confirm(`Delete “${name}”?`)) return;
    await call("DELETE", `sessions/${id}`);
    await show(id === openChat() ? "" : openChat());
  });
  const row = element("li");
  row.append(
    element("a", { href: `#${id}`, textContent: name, ariaCurrent: id === openChat() }),
    element("button", { textContent: "×", ariaLabel: `Delete ${name}`, onclick }),
  );
  return row;
}

function drawMessage({ role, content, status }) {
  const paragraph = element("p", { className: `${role} ${status ?? ""}`, textContent: content });
  $("messages").append(paragraph);
  paragraph.scrollIntoView();
  return paragraph;
}

/** Draws a chat, and follows its running turn if it has one. */
async function show(chat = "") {
  history.replaceState(null, "", `#${chat}`);
  showing.abort(); // Only this page stops reading: the turn is detached, and goes on.
  const { signal } = (showing = new AbortController());
  const turn = pending.get(chat);
  const [page] = await Promise.all([
    chat ? call("GET", `sessions/${chat}/messages?order=desc&limit=200`) : { data: [] },
    drawSidebar(signal),
  ]);
  signal.throwIfAborted();
  messages = page.data.reverse().filter((message) => !turn || message.seq <= turn.after);
  $("messages").replaceChildren();
  messages.forEach(drawMessage);
  $("send").hidden = Boolean(turn);
  $("stop").hidden = !turn;
  $("regenerate").hidden = Boolean(turn) || !messages.some((message) => message.role === "user");
  if (turn) await follow(chat, turn, signal);
}

async function follow(chat, turn, signal) {
  drawMessage({ role: "user", content: turn.content });
  const reply = drawMessage({ role: "assistant", content: "", status: "writing" });
  const onText = (text) => {
    const { scrollHeight, scrollTop, clientHeight } = $("messages");
    reply.textContent = text;
    if (scrollHeight - scrollTop - clientHeight < 40) $("messages").scrollTop = $("messages").scrollHeight;
  };
  let [kept, discarded] = [chat, turn.replaces];
  try {
    await takeTurn(chat, turn, onText, signal);
  } catch (error) {
    if (!(error instanceof ApiError)) throw error; // The turn may still be running, and a reload joins it.
    if (error.code !== "turn_cancelled") $("error").textContent = error.message;
    // Nothing was stored: go back to the earlier reply, or hand the question back.
    if (turn.replaces) [kept, discarded] = [turn.replaces, chat];
    else $("text").value ||= turn.content;
  }
  pending.clear(chat);
  if (discarded) await call("DELETE", `sessions/${discarded}`);
  signal.throwIfAborted();
  await show(kept);
}

/** `after` is the last message that the turn follows, and `replaces` the chat whose last reply it regenerates. */
function ask(chat, content, after, replaces) {
  const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
  pending.set(chat, { content, key, after, replaces });
  $("error").textContent = "";
  return show(chat);
}

/** Creates a session, and meanwhile takes no second click. */
async function create(path, body) {
  $("composer").inert = true;
  try {
    return (await call("POST", path, body)).id;
  } finally {
    $("composer").inert = false;
    $("text").focus();
  }
}

$("composer").onsubmit = reporting(async (event) => {
  event.preventDefault();
  const content = $("text").value.trim();
  if (!content || pending.get(openChat())) return;
  const chat = openChat() ?? (await create("sessions", {}));
  $("text").value = "";
  await ask(chat, content, messages.at(-1)?.seq ?? 0);
});

$("text").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("composer").requestSubmit();
};

$("stop").onclick = reporting(() => call("POST", `sessions/${openChat()}/cancel`));

// A fork from just before the last question takes the chat's place, once it has a reply of its own.
$("regenerate").onclick = reporting(async () => {
  const [chat, question] = [openChat(), messages.findLast((message) => message.role === "user")];
  const after = question.seq - 1;
  await ask(await create(`sessions/${chat}/fork`, { through_seq: after }), question.content, after, chat);
});

window.onhashchange = reporting(() => {
  $("error").textContent = "";
  return show(openChat());
});
window.onhashchange();
