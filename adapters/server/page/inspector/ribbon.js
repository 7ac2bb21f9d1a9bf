// The whole history as one coloured strip. It is drawn from ranges, so its cost is the same for
// a million messages as for ten.

import { h } from "../lib/dom.js";
import { words } from "../strings/index.js";
import { groupOf } from "./fates.js";

/** `messages` are those loaded so far, and `joined` the seqs whose predecessor is among them. */
export function ribbon(ranges, messages, joined, onpick) {
  const end = messages.at(-1)?.seq ?? 1;
  const span = (first, last, fate) =>
    h("span", {
      "data-fate": groupOf(fate),
      "--from": (first - 1) / end,
      "--to": Math.min(last, end) / end,
    });
  // Other events lie between messages. Each message takes in those before it.
  const cell = ({ seq, fate }, at) =>
    span(joined.has(seq) ? (messages[at - 1]?.seq ?? 0) + 1 : seq, seq, fate);
  const onclick = ({ clientX, currentTarget }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    onpick(Math.max(1, Math.ceil(((clientX - left) / width) * end)));
  };
  // The list beneath says the same to a screen reader, and pages by keyboard.
  return h(
    "div.ribbon",
    { "aria-hidden": "true", title: words.ribbonHint, onclick },
    ranges.filter(({ first }) => first <= end).map((r) => span(r.first, r.last, r.fate)),
    messages.map(cell),
  );
}
