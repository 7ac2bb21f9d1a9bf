// Light or dark: the system's choice, until the reader makes another.

import { preferences } from "../lib/preferences.js";

const systemTheme = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");

export function applyTheme(theme = preferences.get("theme")) {
  document.documentElement.dataset.theme = theme ?? "system";
}

export function switchTheme() {
  const { theme } = document.documentElement.dataset;
  const next = (theme === "system" ? systemTheme() : theme) === "dark" ? "light" : "dark";
  const chosen = next === systemTheme() ? null : next;
  preferences.set("theme", chosen);
  applyTheme(chosen);
}
