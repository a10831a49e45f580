// Numbers and times in the reader's language.

import { locale } from "./i18n.js";

const formats = new Map();

/** Making an Intl format costs far more than using one. */
function formatter(Kind, options) {
  const key = JSON.stringify([locale(), options]);
  if (!formats.has(key)) formats.set(key, new Kind(locale(), options));
  return formats.get(key);
}

const numeric = (options) => (value) => formatter(Intl.NumberFormat, options).format(value);
const dated = (options) => (iso) => formatter(Intl.DateTimeFormat, options).format(new Date(iso));
const dollars = { style: "currency", currency: "USD", currencyDisplay: "narrowSymbol" };

export const number = numeric({ maximumFractionDigits: 0 });
export const compact = numeric({ notation: "compact", maximumFractionDigits: 1 });
export const share = numeric({ style: "percent", maximumFractionDigits: 1 });
export const dateTime = dated({ dateStyle: "medium", timeStyle: "short" });
export const utcDay = dated({ month: "short", day: "numeric", timeZone: "UTC" });

export const money = (value) =>
  numeric(value && Math.abs(value) < 0.1 ? { ...dollars, maximumSignificantDigits: 2 } : dollars)(value);

/** The end of an id, since its start is a time that neighbours share. */
export const shortId = (id) => `…${id.slice(-8)}`;

const UNITS = Object.entries({ year: 31_536_000, month: 2_592_000, day: 86_400, hour: 3600, minute: 60, second: 1 });

export function relative(iso) {
  const seconds = (new Date(iso) - Date.now()) / 1000;
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? UNITS.at(-1);
  return formatter(Intl.RelativeTimeFormat, { numeric: "auto" }).format(Math.trunc(seconds / size), unit);
}
