// A window onto the history. It loads a page at either end as the reader nears it and drops one at
// the other, so a conversation of any length opens and scrolls alike.

import * as api from "../client/api.js";
import { arrange, arrowThrough, fill, h, reveal } from "../lib/dom.js";
import { iconButton } from "../lib/icons.js";
import { Latest } from "../lib/latest.js";
import { report } from "../shell/notices.js";
import { words } from "../strings/index.js";
import { CompactionMarks } from "./compaction.js";
import { messageView } from "./message.js";

const PAGE = 50;
const MOST_SHOWN = 6 * PAGE;
const NEAR_THE_END_PX = 60;

export class Thread {
  #messages = [];
  #views = new Map();
  #marks = new CompactionMarks();
  #loads = new Latest();
  #paging = false;
  #following = true;
  #scrolledTo = 0;
  #streaming;
  #list = h("div.messages");
  #earlier = h(
    "button.quiet",
    { hidden: true, onclick: () => this.#page(true) },
    words.loadEarlier,
  );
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
    this.#marks = new CompactionMarks();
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
    const limit = PAGE / 2;
    if (!this.find(seq)) await this.#replace({ limit, before: seq }, { limit, after: seq - 1 });
    const view = this.#views.get(seq);
    view?.focus({ preventScroll: true });
    if (view) reveal(view);
  }

  /** Reads the newest page again, since a turn may have withdrawn messages or compacted them. */
  async refresh() {
    const isCurrent = this.#loads.begin();
    const [page, summaries] = this.isAtEnd ? await this.#load({ limit: PAGE }) : [];
    if (!isCurrent()) return;
    this.#streaming = undefined;
    if (!page) return;
    const full = page.length === PAGE;
    const kept = full && this.find(page[0].seq) ? this.#before(page[0].seq) : [];
    const all = [...kept, ...page];
    const messages = this.#following ? all.slice(-MOST_SHOWN) : all;
    const earlier = kept.length ? !this.#earlier.hidden || messages.length < all.length : full;
    for (const { seq, erased } of page) if (erased) this.#views.delete(seq);
    this.#marks.keepOnly(summaries, page[0]?.seq ?? 0);
    this.#show(messages, summaries, { earlier, later: false });
  }

  /** Shows a question and its reply in progress, before the history is read again. */
  begin(question, streaming) {
    this.#streaming = streaming;
    if (!this.isAtEnd) return;
    this.#loads.begin();
    const more = { earlier: !this.#earlier.hidden, later: false };
    this.#show([...this.#before(question.seq), question], [], more);
  }

  #before(seq) {
    return this.#messages.filter((message) => message.seq < seq);
  }

  async #load(page) {
    const { id } = this.chat;
    const messages = await api.history(id, page);
    if (!messages.length) return [messages, []];
    const through = page.after === undefined ? page.before : messages.at(-1).seq;
    return [messages, await api.summaries(id, page.after ?? messages[0].seq - 1, through)];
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
    this.#marks.add(summaries, this.chat.floor);
    this.#earlier.hidden = !more.earlier;
    this.#later.hidden = !more.later;
    this.#placeholder.hidden ||= messages.length > 0;
    const streaming = this.#streaming && !more.later ? [this.#streaming] : [];
    arrange(this.#list, [...this.#marks.among(this.#views, !more.later), ...streaming]);
    this.#offerTabStop();
    if (anchor) this.element.scrollTop += anchor.getBoundingClientRect().top - anchorTop;
    this.#scrolledTo = this.element.scrollTop;
    this.#keepUp();
  }

  #offerTabStop() {
    const views = [...this.#views.values()];
    const stop = views.find((view) => view.contains(document.activeElement)) ?? views.at(-1);
    for (const view of views) view.tabIndex = view === stop ? 0 : -1;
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
