// A request's sections, cut into the parts that a reader tells apart: prompt, summary, recall...

const BLOCK =
  /<(steps|said|summary|latest|recalled|quote|pinned|passages) note="[^"\n]*">\n[^]*?\n<\/\1>/g;
const MATCHED_CHARACTERS = 80;
const PART_OF_FATE = {
  ...{ recalled: "recalled", quoted: "quote", pinned: "pinned" },
  ...{ kept: "said", latest: "latest" },
};

export const KINDS = [
  ...["tools", "system", "steps", "said", "summary", "latest", "pinned", "history"],
  ...["recalled", "passages", "quote", "question"],
];

/** The audit's sections, each with `parts` of `{ kind, text, tokens }` that add up to it. */
export function withParts(audit) {
  const isQuestion = ({ role, fate }) => role === "user" && fate === "verbatim";
  const question = audit.purpose === "reply" && audit.account.findLast(isQuestion)?.text;
  const asked = audit.sections.findLastIndex(
    ({ role, text }) => role === "user" && question && text.includes(question),
  );
  return audit.sections.map((section, at) =>
    cut(section, audit, at === asked ? "question" : "history"),
  );
}

/** One section with its `parts`. What is in no block of ours is of the `kind` given. */
export function cut(section, audit, kind = "history") {
  const { role, text, tokens } = section;
  // Anyone can type our tags. A block that stands in a message's own text is only text.
  const isOurs = (block) => !audit.account.some((message) => message.text.includes(block));
  const whole = { kind: role === "system" || role === "tools" ? role : kind, text };
  const parts = role === "user" ? split(text, kind, isOurs) : [whole];
  return { ...section, parts: shareTokens(parts, tokens) };
}

function split(text, kind, isOurs) {
  const parts = [];
  let start = 0;
  for (const { 0: block, 1: tag, index } of text.matchAll(BLOCK)) {
    if (!isOurs(block)) continue;
    parts.push({ kind, text: text.slice(start, index).trim() }, { kind: tag, text: block });
    start = index + block.length;
  }
  if (!parts.length) return [{ kind, text }];
  return [...parts, { kind, text: text.slice(start).trim() }].filter((part) => part.text);
}

// Tokens are counted for a whole section. Its parts share them by length.
function shareTokens(parts, tokens) {
  let length = parts.reduce((sum, { text }) => sum + text.length, 0);
  return parts.map((part) => {
    const share = length ? Math.round((tokens * part.text.length) / length) : tokens;
    tokens -= share;
    length -= part.text.length;
    return { ...part, tokens: share };
  });
}

/** The part that carries a message. `twins` counts the later messages with the same text. */
export function partCarrying(message, parts, twins) {
  if (message.fate === "summarized") return parts.find(({ kind }) => kind === "summary");
  if (message.fate === "stubbed") return parts.find(({ kind }) => kind === "steps");
  const opening = message.text.slice(0, MATCHED_CHARACTERS).trim();
  if (!opening) return undefined;
  const holders = parts.filter(({ text }) => text.includes(opening));
  const block = holders.find(({ kind }) => kind === PART_OF_FATE[message.fate]);
  const turns = holders.filter(({ kind }) => kind === "history" || kind === "question");
  const exact = turns.filter(({ text }) => text === message.text);
  return block ?? exact.at(-1 - twins) ?? turns.at(-1 - twins) ?? holders[0];
}
