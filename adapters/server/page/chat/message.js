// One recorded message, with what can be done to it.

import { fill, h } from "../lib/dom.js";
import { excerpt, fullTime, shortTime } from "../lib/format.js";
import { icon, iconButton } from "../lib/icons.js";
import { link } from "../lib/route.js";
import { copyButton } from "../shell/notices.js";
import { words } from "../strings/index.js";
import { citationsView } from "./citations.js";
import { openEditor } from "./editor.js";
import { markdownNode } from "./markdown.js";
import { folded, partView } from "./parts.js";

const WEB_ADDRESS = /^(https?:\/\/|\/(?![/\\]))/i;

/** `chat` has the conversation's `id`, `canAudit`, `canWrite`, and the commands. */
export function messageView(message, chat) {
  const { seq, role, status, speaker, parts = [], quotes = [], citations } = message;
  const isReasoning = ({ type }) => type === "reasoning";
  const article = h(`article.message.${role}.${status}`, {
    "data-seq": seq,
    "aria-label": speaker ?? words.role[role],
    tabindex: -1,
  });
  return fill(
    article,
    (speaker || role === "system") && h("span.speaker", {}, speaker ?? words.role.system),
    quotes.map((quoted) => quoteView(quoted, chat)),
    parts.filter(isReasoning).map(partView),
    body(message),
    parts.filter((part) => !isReasoning(part)).map(partView),
    payload(message),
    citations && citationsView(citations),
    ending(message),
    actions(message, article, chat),
    chat.canWrite && suggestions(message, chat),
  );
}

function body({ role, text, markdown, erased }) {
  if (erased) return h("p.muted", {}, words.fate.erased);
  if (!text || role === "tool") return null; // a tool's text is in its part
  if (markdown) return h("div.markdown", { dir: "auto" }, markdown.map(markdownNode));
  return h("p.plain", { dir: "auto" }, text);
}

function quoteView(seq, chat) {
  const text = h("span.one-line", {}, words.quotedMessage(seq));
  chat.find(seq).then(
    (quoted) => fill(text, quoted ? excerpt(quoted.text) || words.noText : words.quoteIsGone),
    () => {}, // its number will do
  );
  return h("a.quoted", { href: link(chat.id, "message", seq) }, icon("quote"), text);
}

function payload({ data, redirect }) {
  const href = WEB_ADDRESS.test(redirect) && redirect;
  const target = h(href ? "a" : "code", { href, rel: "noopener noreferrer" }, redirect);
  return [
    data !== undefined && folded("file", words.data, JSON.stringify(data, null, 2)),
    redirect && h("p.ending", {}, words.redirect, target),
  ];
}

function ending({ status, reason, error }) {
  const name = status === "completed" && reason === "length" ? reason : status;
  if (name === "completed") return null;
  const symbol = icon(status === "interrupted" ? "stop" : "alert");
  return h("p.ending", {}, h("span.badge", {}, symbol, words.status[name]), error);
}

function suggestions({ suggestions: offered }, chat) {
  const chip = (text) =>
    h("button.chip", { onclick: () => chat.send(text) }, h("span.one-line", {}, text));
  const attributes = { role: "group", "aria-label": words.suggestions };
  return offered && h("div.chips.suggestions", attributes, offered.map(chip));
}

function actions(message, article, chat) {
  const { seq, role, text, time, status, request, erased } = message;
  const usable = chat.canWrite && !erased && status !== "rejected";
  const href = link(chat.id, "reply", seq);
  const edit = () => openEditor(article, text, (reworded) => chat.edit(message, reworded));
  const editButton = usable && role === "user" && iconButton("edit", words.edit, edit);
  if (editButton) editButton.classList.add("edit");
  return h(
    "footer.actions",
    {},
    chat.canAudit && request && h("a.button.quiet", { href }, icon("eye"), words.whatTheModelSaw),
    text && copyButton(text),
    usable && text && iconButton("quote", words.quote, () => chat.quote(message)),
    editButton,
    chat.canWrite &&
      role === "assistant" &&
      iconButton("regenerate", words.regenerate, () => chat.regenerate(message)),
    h("time", { datetime: time, title: fullTime(time) }, shortTime(time)),
  );
}
