// What a request did with each earlier message. The audit's many fates fall into six colours.

const GROUP_OF = {
  verbatim: "sent",
  pinned: "sent",
  summarized: "summarized",
  recalled: "recalled",
  quoted: "quoted",
  clipped: "clipped",
  without_attachments: "clipped",
};

export const GROUPS = ["sent", "summarized", "recalled", "quoted", "clipped", "left-out"];

export const groupOf = (fate) => GROUP_OF[fate] ?? "left-out";

/** Whether any of the message's own words reached the model. */
export const wasSent = (fate) => !["summarized", "left-out"].includes(groupOf(fate));

/** The audit's ranges, in order and with no overlap: a later one overrides an earlier one. */
export function flattened(ranges) {
  const edges = [...new Set(ranges.flatMap(({ first, last }) => [first, last + 1]))];
  return edges
    .sort((a, b) => a - b)
    .flatMap((first, at) => {
      const range = ranges.findLast((r) => r.first <= first && first <= r.last);
      return range ? [{ first, last: edges[at + 1] - 1, fate: range.fate }] : [];
    });
}
