// Search: every conversation's messages, and the titles in the list.

import * as api from "../client/api.js";
import { fill, h, isComposing, isPlainEnter } from "../lib/dom.js";
import { shortTime } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { Latest } from "../lib/latest.js";
import { link } from "../lib/route.js";
import { words } from "../strings/index.js";
import { announce, report } from "./notices.js";

const PAUSE_MS = 150;
const MOST_HITS = 30;

export class Search {
  #searches = new Latest();
  #timer;
  input = h("input", {
    type: "search",
    placeholder: words.search,
    "aria-label": words.search,
    maxlength: 200,
  });
  box = h("div.search", { role: "search" }, icon("search"), this.input);
  results = h("nav.listing", { hidden: true, "aria-label": words.results });

  /** The results take the place of the `sessions`. */
  constructor(sessions) {
    this.sessions = sessions;
    this.input.addEventListener("input", () => {
      clearTimeout(this.#timer);
      this.#timer = setTimeout(() => this.run(), this.input.value ? PAUSE_MS : 0);
    });
    this.input.addEventListener("keydown", (event) => {
      const first = this.results.hidden ? undefined : this.results.querySelector("a");
      if (isPlainEnter(event)) first?.click();
      if (event.key !== "Escape" || !this.input.value || isComposing(event)) return;
      event.preventDefault();
      this.input.value = "";
      this.run();
    });
  }

  async run() {
    const [isCurrent, query] = [this.#searches.begin(), this.input.value.trim()];
    const hits = query ? await api.search(query, MOST_HITS).catch(report) : [];
    if (!hits || !isCurrent()) return;
    [this.results.hidden, this.sessions.element.hidden] = [!query, Boolean(query)];
    if (!query) return;
    const titled = this.sessions.loaded.filter(({ title }) =>
      title.toLowerCase().includes(query.toLowerCase()),
    );
    const items = [
      ...titled.map(({ id, title, updated }) =>
        result(link(id), marked(title, query), shortTime(updated)),
      ),
      ...hits
        .filter(({ id, place }) => place !== "title" || !titled.some((found) => found.id === id))
        .map(({ id, seq, title, snippet, place }) =>
          result(
            place === "title" ? link(id) : link(id, "message", seq),
            title,
            marked(snippet, query),
          ),
        ),
    ];
    fill(this.results, items.length ? h("ul.bare", {}, items) : h("p", {}, words.resultCount(0)));
    announce(words.resultCount(items.length));
  }
}

const result = (href, title, detail) =>
  h("li.session", {}, h("a", { href }, h("b.one-line", {}, title), h("small.snippet", {}, detail)));

function marked(text, query) {
  const terms = query.split(/\s+/).map((term) => term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const pieces = text.split(new RegExp(`(${terms.join("|")})`, "i"));
  return pieces.map((piece, at) => (at % 2 ? h("mark", {}, piece) : piece));
}
