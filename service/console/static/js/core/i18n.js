// The English text is its own key. "one|many" chooses by the value `n`, and `{name}` takes a value.

import { language } from "./preferences.js";
import zh from "./zh.js";

export const locale = () => (language() === "zh" ? "zh-CN" : "en");

export function t(english, values = {}) {
  const forms = (language() === "zh" ? (zh[english] ?? english) : english).split("|");
  const form = values.n === 1 ? forms[0] : forms.at(-1);
  return form.replace(/\{(\w+)\}/g, (_, name) =>
    typeof values[name] === "number" ? values[name].toLocaleString(locale()) : values[name],
  );
}
