// What a request did with each earlier message. The audit's many fates fall into six colours.

const GROUP_OF = {
  verbatim: "sent",
  pinned: "sent",
  summarized: "summarized",
  recalled: "recalled",
  quoted: "quoted",
  clipped: "clipped",
};

export const GROUPS = ["sent", "summarized", "recalled", "quoted", "clipped", "left-out"];

export const groupOf = (fate) => GROUP_OF[fate] ?? "left-out";

/** Whether any of the message's own words reached the model. */
export const wasSent = (fate) => !["summarized", "left-out"].includes(groupOf(fate));
