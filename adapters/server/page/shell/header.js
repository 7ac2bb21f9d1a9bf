// The open conversation's title, its gauges, and the switch between chat and inspector.

import { fill, h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { icon, iconButton } from "../lib/icons.js";
import { link } from "../lib/route.js";
import { words } from "../strings/index.js";

const NEARLY_FULL = 0.8;

export class Header {
  #title = h("h1.one-line", { dir: "auto" });
  #gauges = h("div.gauges");
  #chat = h("a.button", {}, icon("chat"), words.chat);
  #inspector = h("a.button", {}, icon("eye"), words.inspector);
  #views = h("nav.segmented", { "aria-label": words.views }, this.#chat, this.#inspector);

  constructor({ canAudit, onmenu, onrename, ondelete }) {
    this.canAudit = canAudit;
    this.menu = iconButton("menu", words.conversations, onmenu);
    this.menu.classList.add("menu");
    this.rename = iconButton("edit", words.rename, () => onrename(this.conversation));
    this.delete = iconButton("trash", words.delete, () => ondelete(this.conversation));
    const heading = h("div.heading", {}, this.menu, this.#title, this.rename, this.delete);
    this.element = h("header.top", {}, heading, this.#gauges, this.#views);
  }

  /** With no conversation, it is the header of a new one. */
  show(conversation) {
    this.conversation = conversation;
    this.#title.textContent = conversation?.title ?? words.newConversation;
    document.title = `${this.#title.textContent} · turnlog`;
    this.#gauges.hidden = this.delete.hidden = !conversation;
    this.rename.hidden = !conversation || conversation.ended;
    this.#views.hidden = !conversation || !this.canAudit;
    if (!conversation) return;
    this.#chat.href = link(conversation.id);
    this.#inspector.href = link(conversation.id, "request", "last");
    const count = h("span.message-count", {}, words.messages(conversation.messages));
    fill(this.#gauges, count, meter(conversation));
  }

  setInspecting(inspecting) {
    this.#chat.ariaCurrent = inspecting ? null : "page";
    this.#inspector.ariaCurrent = inspecting ? "page" : null;
  }
}

function meter({ tokens, budget }) {
  if (tokens === null) return null;
  if (!budget) return h("span", { title: words.meterHelp }, words.tokens(tokens));
  const share = Math.min(1, tokens / budget);
  const text = `${number(tokens)} / ${words.tokens(budget)}`;
  return h(
    `div.meter${share >= NEARLY_FULL ? ".high" : ""}`,
    {
      role: "meter",
      title: words.meterHelp,
      "aria-valuenow": Math.min(tokens, budget),
      "aria-valuemin": 0,
      "aria-valuemax": budget,
      "aria-valuetext": text,
    },
    h("span.track", { "--share": share }),
    text,
  );
}
