// The mark where history was compacted. It opens to the summary that stands for what is above.

import { h } from "../lib/dom.js";
import { fullTime } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { words } from "../strings/index.js";

/** A truncation has only `through`. A user's token gets a summary without its text. */
export function compactionView({ seq, through, time, model, text, erased }) {
  const summary = erased ? words.fate.erased : (text ?? words.summaryIsHidden);
  const origin = [words.summaryHelp, model, time && fullTime(time)].filter(Boolean).join(" · ");
  return h(
    "details.compaction",
    { "data-through": through },
    h("summary", {}, icon("compact"), seq ? words.summarizedAbove : words.truncatedAbove, icon("next")),
    h(
      "div",
      {},
      h("p.plain", { dir: "auto" }, seq ? summary : words.truncationHelp),
      seq && h("p.muted", {}, origin),
    ),
  );
}
