// What the browser remembers: the language, the theme and the key.

const KEY = "longtalk.key";
const LANGUAGE = "longtalk.language";
const THEME = "longtalk.theme";

export const language = () => localStorage.getItem(LANGUAGE) ?? (navigator.language.startsWith("zh") ? "zh" : "en");
export const setLanguage = (value) => localStorage.setItem(LANGUAGE, value);

export const theme = () =>
  localStorage.getItem(THEME) ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
export const setTheme = (value) => localStorage.setItem(THEME, value);

export const adminKey = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

export function keepKey(key, { persist }) {
  (persist ? localStorage : sessionStorage).setItem(KEY, key);
}

export function forgetKey() {
  sessionStorage.removeItem(KEY);
  localStorage.removeItem(KEY);
}
