// What a request did with each earlier message. The audit's many fates fall into a few colours.

const GROUP_OF = {
  verbatim: "sent",
  pinned: "sent",
  kept: "sent",
  latest: "sent",
  stubbed: "summarized",
  summarized: "summarized",
  recalled: "recalled",
  quoted: "quoted",
  clipped: "clipped",
  without_attachments: "clipped",
  changed_by_client: "clipped",
  held_by_provider: "held",
  compacted_by_provider: "summarized",
};

const GROUPS = ["sent", "held", "summarized", "recalled", "quoted", "clipped", "left-out"];

/** Those of a request's legend. Few requests have messages that the provider held. */
export const groupsOf = (ranges) =>
  GROUPS.filter((group) => group !== "held" || ranges.some(({ fate }) => groupOf(fate) === group));

export const groupOf = (fate) => GROUP_OF[fate] ?? "left-out";

/** Whether any of the message's own words are in the request. */
export const wasSent = (fate) => !["held", "summarized", "left-out"].includes(groupOf(fate));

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
