// The full history as one request treated it. It starts with the newest page and whatever the
// request reached back for; the gaps between them load on demand.

import { arrowThrough, fill, h, reveal } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { report } from "../shell/notices.js";
import { words } from "../strings/index.js";
import { flattened, groupOf, groupsOf, wasSent } from "./fates.js";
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
    this.ranges = flattened(audit.ranges);
    this.options = options;
    this.elements = [this.#overview, this.#scroller];
    this.#list.style.setProperty("--digits", String(audit.seq).length);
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
    const keys = groupsOf(this.ranges).map((group) => this.#key(group, messages));
    const legend = h("div.legend", { role: "group", "aria-label": words.showOnly }, keys);
    fill(this.#overview, ribbon(this.ranges, messages, this.#joined, jump), legend);
    const shown = messages.filter(({ fate }) => !this.#only || groupOf(fate) === this.#only);
    fill(
      this.#list,
      this.#runs(shown).map((run) => this.#runView(run)),
    );
    const stops = [...this.#list.querySelectorAll("summary, .gap button")];
    for (const stop of stops) stop.tabIndex = stop === stops.at(-1) ? 0 : -1;
  }

  #key(group, messages) {
    const count = messages.filter(({ fate }) => groupOf(fate) === group).length;
    const unloaded = this.#unloadedRange(group, messages);
    const filter = () => {
      this.#only = this.#only === group ? undefined : group;
      this.#draw();
      this.#overview.querySelector(`.key[data-fate="${group}"]`).focus();
    };
    const onclick = count ? filter : () => this.#jump(unloaded.last).catch(report);
    const pressed = String(this.#only === group);
    return h(
      "button.key",
      { "data-fate": group, "aria-pressed": pressed, disabled: !count && !unloaded, onclick },
      `${words.group[group]} `,
      h("b", {}, unloaded ? (count ? `${number(count)}+` : "…") : number(count)),
    );
  }

  // Recalled and quoted messages are all loaded at once. Longer ranges may run on into a gap.
  #unloadedRange(group, messages) {
    const gaps = messages
      .map(({ seq }, at) => ({ after: messages[at - 1]?.seq ?? 0, before: seq }))
      .filter(({ before }) => !this.#joined.has(before));
    const inAGap = ({ first, last }) =>
      first < last && gaps.some(({ after, before }) => first < before && last > after);
    return this.ranges.findLast((range) => groupOf(range.fate) === group && inAGap(range));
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
