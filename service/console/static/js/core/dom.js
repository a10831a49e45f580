// Builds elements. A string child always becomes a text node, so no text can turn into markup.

/** `h("button.primary", { onclick }, "Save")`. The attributes are optional; null and false are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  return applyArguments(element, rest);
}

export function svg(tag, ...rest) {
  return applyArguments(document.createElementNS("http://www.w3.org/2000/svg", tag), rest);
}

/** Replaces the children. If one of them had the focus, its successor with the same `data-key` takes it. */
export function fill(element, ...children) {
  const focused = element.contains(document.activeElement) ? document.activeElement.dataset.key : null;
  element.replaceChildren(...withoutBlanks(children));
  if (focused) element.querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  return element;
}

export function debounced(action, milliseconds = 200) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, milliseconds);
  };
}

export const percent = (part, whole) => `${whole ? (100 * part) / whole : 0}%`;

function applyArguments(element, rest) {
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...withoutBlanks(rest));
  return element;
}

function withoutBlanks(children) {
  return children.flat(Infinity).filter((child) => child != null && child !== false);
}
