// "What the model saw": one request at a time, beside the history that it was built from.

import * as api from "../client/api.js";
import { fill, h, reveal } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { Latest } from "../lib/latest.js";
import { link, settle } from "../lib/route.js";
import { Tabs } from "../lib/tabs.js";
import { notify, report } from "../shell/notices.js";
import { words } from "../strings/index.js";
import { bytesView, sha256 } from "./bytes.js";
import { Chart } from "./chart.js";
import { diffView } from "./diff.js";
import { Facts } from "./facts.js";
import { wasSent } from "./fates.js";
import { History, PAGE } from "./history.js";
import { partCarrying, withParts } from "./parts.js";
import { requestView } from "./request.js";
import { loadStretch } from "./stretch.js";

const LOOK_BACK = 8;

export class Inspector {
  element = h("div.inspector");
  #visits = new Latest();
  #conversation;
  #wanted;
  #loading = false;
  #stretch = [];
  #facts = new Facts((direction) => this.step(direction));
  #chart = new Chart((n) => this.#turnTo(n));
  #tabs = new Tabs("request", words.tab);
  #historyPane = h("section.card.pane.history", { "aria-label": words.fullHistory });
  #cards = [
    h("section.card.overview", {}, this.#facts.element, this.#chart.element),
    this.#historyPane,
    h(
      "section.card.pane.request",
      { "aria-label": words.whatTheModelSaw },
      h("header", {}, h("h2", {}, words.whatTheModelSaw), this.#tabs.list),
      this.#tabs.panel,
    ),
  ];

  /** Request `number`, the one behind reply `number`, or the last reply's, as the route says. */
  async open(conversation, { place, number }) {
    const isCurrent = this.#visits.begin();
    if (conversation.id !== this.#conversation?.id) fill(this.element);
    [this.#conversation, this.#stretch, this.#loading] = [conversation, [], false];
    if (!conversation.requests) return fill(this.element, nothingRecorded());
    const n = await requestAt(conversation, place, number);
    if (isCurrent()) await this.#turnTo(n);
  }

  close() {
    this.#visits.begin();
  }

  step(direction) {
    if (this.#conversation?.requests) this.#turnTo(this.#wanted + direction);
  }

  // One load at a time, and then the newest wish: a drag of the slider skips what it passed over.
  async #turnTo(n) {
    this.#wanted = Math.min(Math.max(n, 1), this.#conversation.requests);
    if (this.#loading) return;
    const isCurrent = this.#visits.current();
    this.#loading = true;
    this.element.ariaBusy = "true";
    for (let loaded; isCurrent() && loaded !== this.#wanted;) {
      loaded = this.#wanted;
      const found = await this.#load(loaded).catch(report);
      if (found && isCurrent()) this.#show(found);
    }
    if (!isCurrent()) return;
    this.#loading = false;
    this.element.ariaBusy = "false";
  }

  async #load(n) {
    const { id, requests: total } = this.#conversation;
    const charted = this.#stretch.some((request) => request.n === n);
    const [audit, bytes, diff, stretch] = await Promise.all([
      api.audit(id, n, { limit: PAGE }),
      api.raw(id, n),
      api.diff(id, n),
      charted ? this.#stretch : loadStretch(id, n, total),
    ]);
    return { audit, bytes, diff, stretch, computed: await sha256(bytes) };
  }

  #show(found) {
    const { audit, stretch } = found;
    const { id, requests: total } = this.#conversation;
    const sections = withParts(audit);
    if (!this.element.contains(this.#historyPane)) fill(this.element, this.#cards);
    settle(link(id, "request", audit.n));
    this.#stretch = stretch;
    this.#facts.show(
      found,
      stretch.find(({ n }) => n === audit.n),
      total,
    );
    this.#chart.show(stretch, audit.n, total, this.#wanted);
    this.#tabs.show({
      request: () => requestView(sections),
      diff: () => diffView(found, (n) => link(id, "request", n)),
      bytes: () => bytesView(found, api.rawAddress(id, audit.n)),
    });
    this.#showHistory(
      audit,
      sections.flatMap(({ parts }) => parts),
    );
    // What is new in a request is at its end.
    if (this.#tabs.selected === "request")
      this.#tabs.panel.scrollTop = this.#tabs.panel.scrollHeight;
  }

  #showHistory(audit, parts) {
    const { id } = this.#conversation;
    const history = new History(audit, {
      loadBefore: async (before) => (await api.audit(id, audit.n, { limit: PAGE, before })).account,
      chatLink: (seq) => link(id, "message", seq),
      onfind: (message) => this.#find(message, history.messages, parts),
    });
    const header = h(
      "header",
      {},
      h("h2", {}, words.fullHistory),
      h("p.one-line", {}, words.historyHelp),
    );
    const hadFocus = this.#historyPane.contains(document.activeElement);
    fill(this.#historyPane, header, history.elements);
    history.scrollToEnd();
    if (hadFocus) this.#historyPane.querySelector('.rows [tabindex="0"]')?.focus();
  }

  #find(message, messages, parts) {
    const isTwin = ({ seq, text, fate }) =>
      seq > message.seq && text === message.text && wasSent(fate);
    const part = partCarrying(message, parts, messages.filter(isTwin).length);
    if (!part) return notify(words.notFoundInRequest);
    if (this.#tabs.selected !== "request") this.#tabs.select("request");
    part.element.focus({ preventScroll: true });
    reveal(part.element, "nearest");
  }
}

async function requestAt({ id, requests: total }, place, number) {
  if (number) return place === "reply" ? (await api.auditReply(id, number)).n : number;
  // A summary may have been made since the last reply, which is what people come to see.
  const newest = await api.requests(id, Math.max(0, total - LOOK_BACK), LOOK_BACK);
  return newest.findLast(({ n, purpose }) => n <= total && purpose === "reply")?.n ?? total;
}

const nothingRecorded = () =>
  h("div.empty", {}, icon("eye"), h("h2", {}, words.noRequests), h("p", {}, words.noRequestsHelp));
