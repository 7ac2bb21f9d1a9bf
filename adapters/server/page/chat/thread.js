// A window onto the history. It loads a page at either end as the reader nears it and drops one at
// the other, so a conversation of any length opens and scrolls alike.

import * as api from "../client/api.js";
import { arrowThrough, fill, h, reveal } from "../lib/dom.js";
import { iconButton } from "../lib/icons.js";
import { Latest } from "../lib/latest.js";
import { report } from "../shell/notices.js";
import { words } from "../strings/index.js";
import { compactionView } from "./compaction.js";
import { messageView } from "./message.js";

const PAGE = 50;
const MOST_SHOWN = 6 * PAGE;
const NEAR_THE_END_PX = 60;

export class Thread {
  #messages = [];
  #views = new Map();
  #marks = new Map();
  #loads = new Latest();
  #paging = false;
  #following = true;
  #scrolledTo = 0;
  #streaming;
  #list = h("div.messages");
  #earlier = h("button.quiet", { hidden: true, onclick: () => this.#page(true) }, words.loadEarlier);
  #later = h("button.quiet", { hidden: true, onclick: () => this.#page(false) }, words.loadLater);
  #placeholder = h("div.empty", { hidden: true });

  /** `chat` is what each message's view is given, with the conversation's `floor`. */
  constructor(chat) {
    this.chat = chat;
    const attributes = { "aria-label": words.history, tabindex: -1 };
    const children = [this.#earlier, this.#list, this.#later, this.#placeholder];
    this.element = h("section.thread", attributes, children);
    this.toEnd = iconButton("down", words.toEnd, () => this.showEnd().catch(report));
    this.toEnd.classList.add("to-end");
    arrowThrough(this.#list, "article[data-seq]");
    this.element.addEventListener("scroll", () => this.#scrolled());
    const resizes = new ResizeObserver(() => this.#keepUp());
    for (const element of [this.#list, this.element]) resizes.observe(element);
    const pageIfNear = (entries) =>
      entries.forEach((end) => end.isIntersecting && this.#page(end.target === this.#earlier));
    const ends = new IntersectionObserver(pageIfNear, { root: this.element, rootMargin: "400px" });
    for (const end of [this.#earlier, this.#later]) ends.observe(end);
  }

  get isAtEnd() {
    return this.#later.hidden;
  }

  find = (seq) => this.#messages.find((message) => message.seq === seq);

  /** Whether a later question would go with this message, were it withdrawn. */
  hasQuestionAfter = (seq) =>
    !this.isAtEnd || this.#messages.some((later) => later.seq > seq && later.role === "user");

  editLastQuestion() {
    [...this.#list.querySelectorAll(".edit")].at(-1)?.click();
  }

  clear(...placeholder) {
    this.#loads.begin();
    this.#views.clear();
    this.#streaming = undefined;
    this.#following = true;
    this.#show([], [], { earlier: false, later: false });
    fill(this.#placeholder, placeholder).hidden = !placeholder.length;
  }

  async showEnd() {
    this.#following = true;
    if (!this.isAtEnd || !this.#messages.length) await this.#replace({ limit: PAGE });
    this.#keepUp();
  }

  async showMessage(seq) {
    this.#following = false;
    if (!this.find(seq)) await this.#replace({ limit: PAGE / 2, before: seq }, { limit: PAGE / 2, after: seq - 1 });
    const view = this.#views.get(seq);
    view?.focus({ preventScroll: true });
    if (view) reveal(view);
  }

  /** Reads the newest page again, since a turn may have withdrawn messages or compacted them.
   * `streaming` is the element of a reply in progress, to be kept last. */
  async refresh(streaming) {
    const isCurrent = this.#loads.begin();
    const [page, summaries] = this.isAtEnd ? await this.#load({ limit: PAGE }) : [];
    if (!isCurrent()) return;
    this.#streaming = streaming;
    if (!page) return;
    const overlaps = page.length === PAGE && this.find(page[0].seq);
    const kept = overlaps ? this.#messages.filter(({ seq }) => seq < page[0].seq) : [];
    const all = [...kept, ...page];
    const messages = this.#following ? all.slice(-MOST_SHOWN) : all;
    const earlier = overlaps ? !this.#earlier.hidden || messages.length < all.length : page.length === PAGE;
    this.#show(messages, summaries, { earlier, later: false });
  }

  /** Shows a question and its reply in progress, before the history is read again. */
  begin(question, streaming) {
    this.#streaming = streaming;
    if (!this.isAtEnd) return;
    const before = this.#messages.filter(({ seq }) => seq < question.seq);
    this.#show([...before, question], [], { earlier: !this.#earlier.hidden, later: false });
  }

  async #load(page) {
    const messages = await api.history(this.chat.id, page);
    if (!messages.length) return [messages, []];
    const through = (page.before ?? messages.at(-1).seq + 1) - 1;
    return [messages, await api.summaries(this.chat.id, page.after ?? messages[0].seq - 1, through)];
  }

  async #replace(older, newer) {
    const isCurrent = this.#loads.begin();
    const pages = await Promise.all([this.#load(older), newer ? this.#load(newer) : [[], []]]);
    if (!isCurrent()) return;
    const [[before, marksBefore], [after, marksAfter]] = pages;
    const more = { earlier: before.length === older.limit, later: after.length === newer?.limit };
    this.#show([...before, ...after], [...marksBefore, ...marksAfter], more);
  }

  async #page(backwards) {
    if (this.#paging || !this.#messages.length) return;
    const [isCurrent, shown] = [this.#loads.current(), this.#messages];
    const from = backwards ? { before: shown[0].seq } : { after: shown.at(-1).seq };
    this.#paging = true;
    const [page, summaries] = (await this.#load({ limit: PAGE, ...from }).catch(report)) ?? [];
    this.#paging = false;
    if (!page || !isCurrent() || shown !== this.#messages) return;
    const all = backwards ? [...page, ...shown] : [...shown, ...page];
    const [full, dropped] = [page.length === PAGE, all.length > MOST_SHOWN];
    const more = backwards
      ? { earlier: full, later: dropped || !this.#later.hidden }
      : { earlier: dropped || !this.#earlier.hidden, later: full };
    this.#show(backwards ? all.slice(0, MOST_SHOWN) : all.slice(-MOST_SHOWN), summaries, more);
  }

  #show(loaded, summaries, more) {
    const messages = loaded.filter(({ status }) => status !== "streaming");
    const anchor = messages.map(({ seq }) => this.#views.get(seq)).find(Boolean);
    const anchorTop = anchor?.getBoundingClientRect().top;
    const viewOf = (message) => this.#views.get(message.seq) ?? messageView(message, this.chat);
    this.#messages = messages;
    this.#views = new Map(messages.map((message) => [message.seq, viewOf(message)]));
    this.#mark(summaries);
    [this.#earlier.hidden, this.#later.hidden] = [!more.earlier, !more.later];
    this.#placeholder.hidden ||= messages.length > 0;
    arrange(this.#list, [...this.#inOrder(), ...(this.#streaming && !more.later ? [this.#streaming] : [])]);
    const views = [...this.#views.values()];
    if (views.length && !views.some((view) => view.tabIndex === 0)) views.at(-1).tabIndex = 0;
    if (anchor) this.element.scrollTop += anchor.getBoundingClientRect().top - anchorTop;
    this.#scrolledTo = this.element.scrollTop;
    this.#keepUp();
  }

  #mark(summaries) {
    const [first, last] = [this.#messages[0]?.seq, this.#messages.at(-1)?.seq];
    for (const compaction of [...summaries, { through: this.chat.floor }]) {
      const known = this.#marks.get(compaction.through);
      if (known && (known.seq || !compaction.seq)) continue;
      this.#marks.set(compaction.through, { ...compaction, view: compactionView(compaction) });
    }
    for (const [through, { seq }] of this.#marks) {
      const inSight = through >= first && (through <= last || this.isAtEnd);
      if (!inSight || !(seq || through === this.chat.floor)) this.#marks.delete(through);
    }
  }

  #inOrder() {
    const marks = [...this.#marks].map(([through, { view }]) => [through + 0.5, view]);
    return [...this.#views, ...marks].sort(([a], [b]) => a - b).map(([, view]) => view);
  }

  // Only a move upwards lets go of the end: text that grows also leaves the reader short of it.
  #scrolled() {
    const { scrollTop, scrollHeight, clientHeight } = this.element;
    if (!clientHeight) return;
    if (scrollHeight - scrollTop - clientHeight < NEAR_THE_END_PX) this.#following = this.isAtEnd;
    else if (scrollTop < this.#scrolledTo) this.#following = false;
    this.#scrolledTo = scrollTop;
    this.toEnd.hidden = this.#following;
  }

  #keepUp() {
    if (this.#following && this.isAtEnd) this.element.scrollTop = this.element.scrollHeight;
    const fits = this.element.scrollHeight <= this.element.clientHeight;
    this.toEnd.hidden = this.isAtEnd && (this.#following || fits);
  }
}

/** Leaves in place the elements that stay, and with them the focus and any selection. */
function arrange(parent, elements) {
  const staying = new Set(elements);
  for (const child of [...parent.children]) if (!staying.has(child)) child.remove();
  elements.forEach((element, at) => {
    if (parent.children[at] !== element) parent.insertBefore(element, parent.children[at] ?? null);
  });
}
