// Markdown that is still arriving. The server parses it, one request at a time, so a fast stream
// costs no more requests than a slow one.

import * as api from "../client/api.js";
import { fill, h } from "../lib/dom.js";
import { markdownNode } from "./markdown.js";

const SHORTEST_REST_MS = 40;
const CHARACTERS_PER_MS_OF_REST = 100;

export class GrowingMarkdown {
  element = h("div.markdown", { dir: "auto" });
  text = "";
  #blocks = [];
  #drawing = false;

  append(text) {
    this.text += text;
    if (!this.#drawing) this.#draw();
  }

  async #draw() {
    this.#drawing = true;
    for (let drawn = ""; drawn !== this.text && this.element.isConnected;) {
      drawn = this.text;
      await api.markdown(drawn).then(
        (tree) => this.#show(tree),
        () => this.#showPlain(drawn),
      );
      const rest = SHORTEST_REST_MS + drawn.length / CHARACTERS_PER_MS_OF_REST;
      await new Promise((resolve) => setTimeout(resolve, rest));
    }
    this.#drawing = false;
  }

  // Finished blocks keep their elements, and so a reader's selection in them.
  #show(tree) {
    const blocks = tree.map((node) => JSON.stringify(node));
    let same = 0;
    while (same < blocks.length && blocks[same] === this.#blocks[same]) same += 1;
    for (const stale of [...this.element.childNodes].slice(same)) stale.remove();
    this.element.append(...tree.slice(same).map(markdownNode));
    this.#blocks = blocks;
  }

  #showPlain(text) {
    this.#blocks = [];
    fill(this.element, h("p.plain", {}, text));
  }
}
