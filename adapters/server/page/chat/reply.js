// A reply while it streams. When its turn ends, the recorded messages take its place.

import { h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { link } from "../lib/route.js";
import { words } from "../strings/index.js";
import { citationsView } from "./citations.js";
import { GrowingMarkdown } from "./growing.js";
import { folded, partView } from "./parts.js";

export class StreamingReply {
  #citations = [];
  #sources = h("div", { hidden: true });
  #state = h("p.ending", { hidden: true, role: "status" });
  #markdown = new GrowingMarkdown();
  #reasoning;

  constructor({ id, canAudit }) {
    const href = link(id, "request", "last");
    const inspect = canAudit && h("a.button.quiet", { href }, icon("eye"), words.whatTheModelSaw);
    this.element = h(
      "article.message.assistant.streaming",
      { "aria-busy": "true", "aria-label": words.role.assistant },
      [this.#markdown.element, this.#sources, this.#state, h("footer.actions", {}, inspect)],
    );
  }

  take({ name, data }) {
    this.#state.hidden = name !== "dropped" && name !== "notice";
    this.#state.textContent = name === "notice" ? data.text : words.reconnecting;
    if (name === "answer_chunk") this.#markdown.append(data.text);
    else if (name === "reasoning") this.#think(data.text);
    else if (name === "citation") this.#cite(data);
    else if (name === "tool_call" || name === "tool_result") this.#step(data);
  }

  #think(text) {
    if (!this.#reasoning) {
      this.#reasoning = folded("chat", words.reasoning, "");
      this.#markdown.element.before(this.#reasoning);
    }
    this.#reasoning.querySelector("pre").append(text);
  }

  #cite(citation) {
    this.#citations.push(citation);
    const sources = citationsView(this.#citations);
    this.#sources.replaceWith(sources);
    this.#sources = sources;
  }

  // What the model says after a tool goes below it.
  #step(part) {
    const said = this.#markdown;
    [this.#markdown, this.#reasoning] = [new GrowingMarkdown(), undefined];
    said.element.after(partView(part), this.#markdown.element);
    if (said.text) said.element.classList.add("finished");
    else said.element.remove();
  }
}
