// The mark where history was compacted. It opens to the summary that stands for what is above.

import { h } from "../lib/dom.js";
import { fullTime } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { words } from "../strings/index.js";

/** The marks of one conversation, by the last seq that each compaction took in. */
export class CompactionMarks {
  #summaries = new Map();
  #truncation;

  /** History is compacted through `floor`. What no summary covers of that was truncated. */
  add(summaries, floor) {
    for (const summary of summaries) {
      if (!this.#summaries.has(summary.through))
        this.#summaries.set(summary.through, markView(summary));
    }
    if (floor !== this.#truncation?.[0])
      this.#truncation = floor ? [floor, markView({})] : undefined;
  }

  /** From a seq on, drops the summaries that were withdrawn or erased. */
  keepOnly(summaries, from) {
    const standing = new Set(
      summaries.filter(({ erased }) => !erased).map(({ through }) => through),
    );
    for (const through of this.#summaries.keys()) {
      if (through >= from && !standing.has(through)) this.#summaries.delete(through);
    }
  }

  /** The messages' `views`, given by seq, with a mark after each compaction's last message. */
  among(views, isAtEnd) {
    const seqs = [...views.keys()];
    const [first, last] = [seqs[0], isAtEnd ? Infinity : seqs.at(-1)];
    const marks = [...this.#summaries];
    const after = (through) => seqs.find((seq) => seq > through);
    const isSummarized = ([floor]) => marks.some(([through]) => after(through) === after(floor));
    if (this.#truncation && !isSummarized(this.#truncation)) marks.push(this.#truncation);
    const inSight = marks.filter(([through]) => first <= through && through <= last);
    return [...views, ...inSight].sort(([a], [b]) => a - b).map(([, view]) => view);
  }
}

// A truncation has no summary, and a user's token gets a summary without its text.
function markView({ seq, time, model, text, erased }) {
  const summary = erased ? words.fate.erased : (text ?? words.summaryIsHidden);
  const origin = [words.summaryHelp, model, time && fullTime(time)].filter(Boolean).join(" · ");
  return h(
    "details.compaction",
    {},
    h(
      "summary",
      {},
      icon("compact"),
      seq ? words.summarizedAbove : words.truncatedAbove,
      icon("next"),
    ),
    h(
      "div",
      {},
      h("p.plain", { dir: "auto" }, seq ? summary : words.truncationHelp),
      seq && h("p.muted", {}, origin),
    ),
  );
}
