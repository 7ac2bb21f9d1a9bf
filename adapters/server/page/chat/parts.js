// What a message holds besides its text: reasoning, tool calls and results, images and files.

import { h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { words } from "../strings/index.js";

const INLINE_IMAGE = /^data:image\/(png|jpeg|gif|webp);base64,/;

export function partView(part) {
  switch (part.type) {
    case "reasoning":
      return part.text && folded("chat", words.reasoning, part.text);
    case "tool_call":
      return folded("tool", words.toolCall(part.name), part.arguments);
    case "tool_result":
      return folded("tool", words.toolResult(part.name, part.outcome), part.text);
    case "image":
      // Fetching an image would tell its host who is reading, and whatever its address spells.
      if (INLINE_IMAGE.test(part.url)) return h("img", { src: part.url, alt: words.image });
      return folded("file", words.imageNotLoaded, part.url);
    case "file":
      return h("span.badge", {}, icon("file"), part.name ?? words.file);
    default:
      return null;
  }
}

export const folded = (symbol, label, text) =>
  h(
    "details.aside-part",
    {},
    h("summary", {}, icon(symbol), h("span.one-line", {}, label), icon("next")),
    h("pre.plain", { tabindex: 0 }, text),
  );
