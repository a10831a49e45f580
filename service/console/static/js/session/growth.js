// Each turn's prompt against what the whole history would have cost.

import { sessionApi } from "../core/api.js";
import { debounced, fill, h, percent, svg } from "../core/dom.js";
import { dateTime, number, share } from "../core/format.js";
import { t } from "../core/i18n.js";
import { toastError } from "../parts/actions.js";
import { heading } from "../parts/controls.js";
import { plot, roundUp } from "../parts/plot.js";
import { region } from "../parts/states.js";

export function growth(session, chosen) {
  return region(
    (signal) => sessionApi(session).admin("GET", "/growth", { signal }),
    ({ points, turns }) =>
      h(
        "section",
        heading(t("Prompt size over time"), h("span.hint", t("{n} turn|{n} turns", { n: turns }))),
        points.length > 1 ? chart(points, chosen) : h("p.hint", t("The chart appears after two turns.")),
      ),
  );
}

function chart(points, chosen) {
  const last = points.length - 1;
  const top = roundUp(Math.max(...points.flatMap((point) => [point.full_history_tokens, point.prompt_tokens])));
  const series = (name, tone) => {
    const line = points.map((point, place) => `${place},${top - point[name]}`).join(" ");
    return svg(
      "g",
      { "data-tone": tone },
      svg("polygon", { points: `0,${top} ${line} ${last},${top}` }),
      svg("polyline", { points: line }),
    );
  };
  const cursor = h("i.cursor");
  const readout = h("ul.legend");

  const choose = debounced(() => chosen.at(points[slider.value].seq).catch(toastError), 120);
  // An unseen slider over the plot gives it dragging, touch and arrow keys.
  const slider = h("input", {
    "type": "range",
    "max": last,
    "aria-label": t("Chosen turn"),
    "oninput": () => {
      point(Number(slider.value));
      choose();
    },
    "onpointermove": (event) =>
      point(Math.max(0, Math.min(last, Math.round((event.offsetX / slider.offsetWidth) * last)))),
    "onpointerleave": follow,
  });

  function point(place, sizes = points[place]) {
    const entry = (tone, label, tokens) =>
      h("li", h("i.swatch", { "data-tone": tone }), h("span", label), h("b", number(tokens)));
    const saved = 1 - sizes.prompt_tokens / sizes.full_history_tokens;
    cursor.style.left = percent(place, last);
    fill(
      readout,
      entry("recent", t("Prompt"), sizes.prompt_tokens),
      entry("overhead", t("Full history"), sizes.full_history_tokens),
      saved > 0 && h("li", h("span", t("Saved")), h("b", share(saved))),
    );
  }

  function follow() {
    const place = points.findIndex((each) => each.seq >= chosen.turn.seq);
    slider.value = place < 0 ? last : place;
    slider.setAttribute("aria-valuetext", `#${points[slider.value].seq}`);
    point(Number(slider.value), chosen.turn.context);
  }

  chosen.watch(follow);
  follow();
  const drawing = svg(
    "svg",
    { "viewBox": `0 0 ${last} ${top}`, "preserveAspectRatio": "none", "aria-hidden": "true" },
    series("full_history_tokens", "overhead"),
    series("prompt_tokens", "recent"),
  );
  const ends = [points[0], points[last]].map((end) => `#${end.seq} · ${dateTime(end.created_at)}`);
  return [readout, plot({ top, ends }, drawing, cursor, slider)];
}
