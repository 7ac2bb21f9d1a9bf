// The list of conversations, newest first, a page at a time.

import * as api from "../client/api.js";
import { fill, h } from "../lib/dom.js";
import { fullTime, shortTime } from "../lib/format.js";
import { iconButton } from "../lib/icons.js";
import { Latest } from "../lib/latest.js";
import { link } from "../lib/route.js";
import { words } from "../strings/index.js";
import { report } from "./notices.js";

const PAGE = 50;

export class Sessions {
  loaded = [];
  #active;
  #loads = new Latest();
  #list = h("ul.bare");
  #none = h("p", { hidden: true }, words.noConversations);
  #more = h(
    "button.quiet",
    { hidden: true, onclick: () => this.#loadMore().catch(report) },
    words.more,
  );
  element = h(
    "nav.listing",
    { "aria-label": words.conversations },
    this.#list,
    this.#none,
    this.#more,
  );

  constructor(handlers) {
    this.handlers = handlers;
  }

  async refresh() {
    const isCurrent = this.#loads.begin();
    const page = await api.sessions(PAGE);
    if (isCurrent()) this.#show(page, page.length === PAGE);
  }

  setActive(id) {
    this.#active = id;
    for (const item of this.#list.querySelectorAll("a")) {
      item.ariaCurrent = item.dataset.id === id ? "page" : null;
    }
  }

  async #loadMore() {
    const [isCurrent, shown] = [this.#loads.begin(), this.loaded.length];
    const page = await api.sessions(PAGE, this.loaded.at(-1).position);
    if (!isCurrent()) return;
    this.#show([...this.loaded, ...page], page.length === PAGE);
    this.#list.children[shown]?.querySelector("a").focus();
  }

  #show(sessions, hasMore) {
    const focused = this.#list.querySelector("li:focus-within a")?.dataset.id;
    this.loaded = sessions;
    fill(
      this.#list,
      sessions.map((session) => this.#item(session)),
    );
    [this.#none.hidden, this.#more.hidden] = [sessions.length > 0, !hasMore];
    this.setActive(this.#active);
    if (focused) this.#list.querySelector(`[data-id="${CSS.escape(focused)}"]`)?.focus();
  }

  #item(session) {
    const { id, title, messages, created, updated, ended, damage } = session;
    const facts = [
      shortTime(updated),
      words.messages(messages),
      ended && words.endedShort,
      damage && words.damaged,
    ];
    const times = words.sessionTimes(fullTime(created), fullTime(updated));
    return h(
      "li.session",
      {},
      h(
        "a",
        { href: link(id), "data-id": id, title: `${title}\n${times}` },
        h("b.one-line", { dir: "auto" }, title),
        h("small.one-line", {}, facts.filter(Boolean).join(" · ")),
      ),
      !ended && iconButton("edit", words.renameNamed(title), () => this.handlers.onrename(session)),
      iconButton("trash", words.deleteNamed(title), () => this.handlers.ondelete(session)),
    );
  }
}
