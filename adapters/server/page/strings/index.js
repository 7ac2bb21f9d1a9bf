// The page's words, in the chosen language or else the browser's.

import { preferences } from "../lib/preferences.js";
import en from "./en.js";
import zh from "./zh.js";

const TABLES = { en, zh };
const wanted = [preferences.get("language"), ...navigator.languages.map((tag) => tag.slice(0, 2))];

export const language = wanted.find((code) => Object.hasOwn(TABLES, code)) ?? "en";
export const words = TABLES[language];

/** A reload redraws everything, and loses neither a draft nor a running reply. */
export function switchLanguage() {
  preferences.set("language", language === "en" ? "zh" : "en");
  location.reload();
}
