// What the operator has typed and not yet sent. It outlives a redraw, such as a change of tab or language.

export const drafts = new Map();

/** Gives a field its draft back, and keeps what is typed into it. */
export function withDraft(key, field) {
  if (drafts.has(key)) field.value = drafts.get(key);
  field.addEventListener("input", () => drafts.set(key, field.value));
  return field;
}
