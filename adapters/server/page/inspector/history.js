// The full history as one request treated it. It starts with the newest page and whatever the
// request reached back for; the gaps between them load on demand.

import { arrowThrough, fill, h, reveal } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { report } from "../shell/notices.js";
import { words } from "../strings/index.js";
import { GROUPS, groupOf, wasSent } from "./fates.js";
import { ribbon } from "./ribbon.js";
import { row } from "./row.js";

export const PAGE = 100;
const LONGEST_UNFOLDED = 5;

export class History {
  #messages = new Map();
  #rows = new Map();
  #joined = new Set();
  #unfolded = new Set();
  #only;
  #overview = h("div.breakdown");
  #list = h("ol.rows.bare");
  #scroller = h("div.scroller", {}, this.#list);

  /** `loadBefore(seq)` gives a page of the account. `chatLink` and `onfind` are for the rows. */
  constructor(audit, options) {
    this.audit = audit;
    this.options = options;
    this.elements = [this.#overview, this.#scroller];
    arrowThrough(this.#list, "summary, .gap button");
    this.#add(audit.reached_back);
    this.#addPage(audit.account);
    this.#draw();
  }

  get messages() {
    return [...this.#messages.values()].sort((a, b) => a.seq - b.seq);
  }

  scrollToEnd() {
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
  }

  #add(messages) {
    for (const message of messages) {
      if (this.#messages.has(message.seq)) continue;
      this.#messages.set(message.seq, message);
      this.#rows.set(message.seq, row(message, this.options));
    }
  }

  #addPage(page, before) {
    this.#add(page);
    const reachesTheStart = page.length < PAGE;
    for (const { seq } of page.slice(reachesTheStart ? 0 : 1)) this.#joined.add(seq);
    if (before) this.#joined.add(before);
  }

  #draw() {
    const messages = this.messages;
    const jump = (seq) => this.#jump(seq).catch(report);
    fill(this.#overview, ribbon(this.audit, messages, this.#joined, jump), this.#legend(messages));
    const shown = messages.filter(({ fate }) => !this.#only || groupOf(fate) === this.#only);
    fill(
      this.#list,
      this.#runs(shown).map((run) => this.#runView(run)),
    );
    const stops = [...this.#list.querySelectorAll("summary, .gap button")];
    for (const stop of stops) stop.tabIndex = stop === stops.at(-1) ? 0 : -1;
  }

  #legend(messages) {
    const whole = messages.every(({ seq }) => this.#joined.has(seq));
    const key = (group) => {
      const count = messages.filter(({ fate }) => groupOf(fate) === group).length;
      const more = !whole && this.#mayHaveMore(group, messages);
      const onclick = () => {
        this.#only = this.#only === group ? undefined : group;
        this.#draw();
        this.#overview.querySelector(`.key[data-fate="${group}"]`).focus();
      };
      const pressed = String(this.#only === group);
      return h(
        "button.key",
        { "data-fate": group, "aria-pressed": pressed, disabled: !count, onclick },
        `${words.group[group]} `,
        h("b", {}, number(count), more && "+"),
      );
    };
    return h("div.legend", { role: "group", "aria-label": words.showOnly }, GROUPS.map(key));
  }

  // Recalled and quoted messages are all loaded at once. Ranges may run on into a gap.
  #mayHaveMore(group, messages) {
    const gapEnd = messages.findLast(({ seq }) => !this.#joined.has(seq)).seq;
    return this.audit.ranges.some(
      ({ first, last, fate }) => groupOf(fate) === group && first < last && first < gapEnd,
    );
  }

  /** Neighbours that share a fate, with no gap between them. */
  #runs(messages) {
    const runs = [];
    for (const message of messages) {
      const run = runs.at(-1);
      if (run?.[0].fate === message.fate && this.#joined.has(message.seq)) run.push(message);
      else runs.push([message]);
    }
    return runs;
  }

  // A long run that was not sent is folded, so that what was sent stays in sight.
  #runView(run) {
    const [{ seq, fate }] = run;
    const rows = run.map((message) => this.#rows.get(message.seq));
    const middle = run.slice(2, -1);
    const open = this.#only || wasSent(fate) || run.some((m) => this.#unfolded.has(m.seq));
    if (!open && run.length > LONGEST_UNFOLDED) {
      const label = words.moreMessages(middle.length, groupOf(fate));
      rows.splice(
        2,
        middle.length,
        gap(label, () => this.#show(middle[0].seq), groupOf(fate)),
      );
    }
    const load = () => this.#loadBefore(seq).catch(report);
    return [!this.#joined.has(seq) && gap(words.loadEarlier, load), rows];
  }

  async #loadBefore(seq) {
    const page = await this.options.loadBefore(seq);
    this.#addPage(page, seq);
    this.#show(page.at(-1)?.seq ?? seq);
  }

  async #jump(seq) {
    const nearest = () => this.messages.find((message) => message.seq >= seq);
    if (!this.#joined.has(nearest()?.seq)) {
      this.#addPage(await this.options.loadBefore(seq + PAGE / 2));
    }
    if (nearest()) this.#show(nearest().seq);
  }

  #show(seq) {
    this.#only = undefined;
    this.#unfolded.add(seq);
    this.#draw();
    this.#rows.get(seq).querySelector("summary").focus({ preventScroll: true });
    reveal(this.#rows.get(seq));
  }
}

const gap = (label, onclick, group) =>
  h("li.gap", { "data-fate": group }, h("button.quiet", { onclick }, label));
