// Numbers and times in the reader's language.

import { language } from "../strings/index.js";

const locale = navigator.languages.find((tag) => tag.startsWith(language)) ?? language;
const numbers = (options) => new Intl.NumberFormat(locale, options).format;
const times = (options) => {
  const { format } = new Intl.DateTimeFormat(locale, options);
  return (time) => format(new Date(time));
};

export const number = numbers();
export const percent = numbers({ style: "percent" });
export const fullTime = times({ dateStyle: "medium", timeStyle: "medium" });

const clock = times({ timeStyle: "short" });
const day = times({ month: "short", day: "numeric" });
const date = times({ dateStyle: "medium" });

/** As much of a time as tells it from now. */
export function shortTime(time) {
  const [then, now] = [new Date(time), new Date()];
  if (then.toDateString() === now.toDateString()) return clock(time);
  return then.getFullYear() === now.getFullYear() ? day(time) : date(time);
}

/** The start of a text on one line. The style sheet cuts it to fit. */
export const excerpt = (text) => text.slice(0, 300).replace(/\s+/g, " ").trim();
