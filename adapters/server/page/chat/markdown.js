// The server's Markdown tree as elements. Only the tags and attributes named here can result.

import { h } from "../lib/dom.js";
import { copyButton } from "../shell/notices.js";
import { words } from "../strings/index.js";

const SAFE_LINK = /^(https?:\/\/|mailto:)/i;
const PLAIN_TAGS = new Set("p em strong s code blockquote ul li hr br thead tbody tr".split(" "));
// The page's one h1 is the conversation's title.
const HEADINGS = { h1: "h2", h2: "h2", h3: "h3", h4: "h4", h5: "h5", h6: "h6" };

export function markdownNode(node) {
  if (typeof node === "string") return document.createTextNode(node);
  const { tag, href, start, align, language } = node;
  if (tag === "pre") return codeBlock(node.children.join(""), language);
  const children = node.children.map(markdownNode);
  if (PLAIN_TAGS.has(tag)) return h(tag, {}, children);
  if (Object.hasOwn(HEADINGS, tag)) return h(HEADINGS[tag], {}, children);
  if (tag === "ol") return h(tag, { start }, children);
  if (tag === "th" || tag === "td") return h(tag, { "data-align": align }, children);
  if (tag === "table") return h("div.table", { tabindex: 0 }, h(tag, {}, children));
  if (tag === "a" && SAFE_LINK.test(href)) {
    return h(tag, { href, title: href, target: "_blank", rel: "noopener noreferrer" }, children);
  }
  return h("span", {}, children);
}

const codeBlock = (code, language) =>
  h(
    "figure.code",
    {},
    h("figcaption", {}, h("span", {}, language), copyButton(code, words.copyCode)),
    h("pre", { tabindex: 0, dir: "ltr" }, h("code", {}, code)),
  );
