// The difference between two texts, by words; Chinese is split into words too.

import { h } from "../core/dom.js";

// The table below takes two bytes a cell. Texts too long for it are compared by sentences, or else shown as replaced.
const MOST_CELLS = 9_000_000;

const split = (text, granularity) =>
  Array.from(new Intl.Segmenter("zh", { granularity }).segment(text), (each) => each.segment);

export function diff(before, after) {
  for (const granularity of ["word", "sentence"]) {
    const [old, fresh] = [split(before, granularity), split(after, granularity)];
    if ((old.length + 1) * (fresh.length + 1) <= MOST_CELLS) return readable(edits(old, fresh));
  }
  return [h("del", before), h("ins", after)];
}

/** Alternating stretches of `{ same }` and `{ removed, added }`, by the longest common subsequence. */
function edits(old, fresh) {
  const width = fresh.length + 1;
  const common = new Uint16Array((old.length + 1) * width);
  for (let i = old.length - 1; i >= 0; i--) {
    for (let j = fresh.length - 1; j >= 0; j--) {
      const at = i * width + j;
      common[at] = old[i] === fresh[j] ? common[at + width + 1] + 1 : Math.max(common[at + width], common[at + 1]);
    }
  }
  const stretches = [];
  const extend = (kind, word) => {
    if (!(kind in (stretches.at(-1) ?? {})))
      stretches.push(kind === "same" ? { same: "" } : { removed: "", added: "" });
    stretches.at(-1)[kind] += word;
  };
  for (let i = 0, j = 0; i < old.length || j < fresh.length;) {
    const at = i * width + j;
    if (old[i] === fresh[j]) {
      extend("same", old[i++]);
      j++;
    } else if (j === fresh.length || (i < old.length && common[at + width] >= common[at + 1]))
      extend("removed", old[i++]);
    else extend("added", fresh[j++]);
  }
  return stretches;
}

/** Changes with only a space between them read better as one. */
function readable(stretches) {
  const joined = [];
  for (const stretch of stretches) {
    if (joined.length > 1 && joined.at(-1).same === " ") {
      joined.pop();
      joined.at(-1).removed += ` ${stretch.removed}`;
      joined.at(-1).added += ` ${stretch.added}`;
    } else joined.push(stretch);
  }
  return joined.map(
    ({ same, removed, added }) => same ?? [removed ? h("del", removed) : null, added ? h("ins", added) : null],
  );
}
