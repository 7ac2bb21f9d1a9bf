// Passing news: shown in a corner, or only spoken to a screen reader.

import { h } from "../lib/dom.js";
import { icon, iconButton } from "../lib/icons.js";
import { words } from "../strings/index.js";

const SHOWN_MS = 6000;
const COPIED_MS = 1500;

const notices = h("div.notices", { role: "alert" });
const announcer = h("div.spoken", { role: "status", id: "announcer" });
document.body.append(notices, announcer);

export function announce(text) {
  announcer.textContent = text;
}

export function notify(text, kind = "news") {
  const close = () => notice.remove();
  const notice = h(
    `div.notice.${kind}`,
    {},
    h("p", {}, text),
    iconButton("close", words.close, close),
  );
  notices.replaceChildren(notice);
  if (kind === "news") setTimeout(close, SHOWN_MS);
}

export const report = (error) => notify(error.message, "problem");

export function copyButton(text, label = words.copy) {
  const button = iconButton("copy", label, async () => {
    try {
      await navigator.clipboard.writeText(text);
    } catch {
      return notify(words.cannotCopy, "problem");
    }
    announce(words.copied);
    button.replaceChildren(icon("check"));
    setTimeout(() => button.replaceChildren(icon("copy")), COPIED_MS);
  });
  return button;
}
