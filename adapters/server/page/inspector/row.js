// One message of the inspector's history: a coloured line that opens to its text and the reason.

import { h } from "../lib/dom.js";
import { excerpt, fullTime } from "../lib/format.js";
import { words } from "../strings/index.js";
import { groupOf, wasSent } from "./fates.js";

export function row(message, { chatLink, onfind }) {
  const { seq, role, fate, status } = message;
  const group = groupOf(fate);
  const details = h(
    "details",
    {},
    h(
      "summary",
      { tabindex: -1 },
      h("span.seq", {}, String(seq)),
      h("span.who.one-line", {}, message.speaker ?? words.role[role]),
      h("span.text.one-line", { dir: "auto" }, excerpt(readable(message))),
      status !== "completed" && h("span.status", {}, words.status[status]),
      h("span.badge", {}, words.fateName[fate] ?? words.group[group]),
    ),
  );
  const explain = () => details.append(explanation(message, chatLink, onfind));
  details.addEventListener("toggle", explain, { once: true });
  return h("li.row", { "data-fate": group, "data-seq": seq }, details);
}

function explanation(message, chatLink, onfind) {
  const { fate, recall_reason: reason, tokens, time } = message;
  const findable = wasSent(fate) || fate === "summarized";
  return h(
    "div.explanation",
    {},
    h("p.plain", { dir: "auto" }, readable(message)),
    h("p.why", {}, words.fate[fate] ?? fate, reason && ` ${words.recallReason(reason)}`),
    h(
      "div.more",
      {},
      h("span.muted", {}, `${words.tokens(tokens)} · ${fullTime(time)}`),
      findable && h("button", { onclick: () => onfind(message) }, words.findInRequest),
      fate !== "withdrawn" && h("a.button", { href: chatLink(message.seq) }, words.showInChat),
    ),
  );
}

function readable({ text, parts = [] }) {
  const calls = parts.filter(({ type }) => type === "tool_call");
  const lines = [text, ...calls.map((call) => `${call.name}(${call.arguments})`)];
  return lines.filter(Boolean).join("\n") || words.noText;
}
