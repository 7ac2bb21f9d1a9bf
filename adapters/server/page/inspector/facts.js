// Which request is open, its figures, and the buttons to its neighbours.

import { fill, h } from "../lib/dom.js";
import { fullTime, number, percent } from "../lib/format.js";
import { iconButton } from "../lib/icons.js";
import { words } from "../strings/index.js";
import { digestBadge } from "./bytes.js";
import { cachedShare } from "./chart.js";

export class Facts {
  #heading = h("div", { "aria-live": "polite" });
  #figures = h("dl.figures");
  #badges = h("div.badges");

  constructor(onstep) {
    this.previous = iconButton("previous", words.previousRequest, () => onstep(-1));
    this.next = iconButton("next", words.nextRequest, () => onstep(1));
    for (const button of [this.previous, this.next]) button.classList.remove("quiet");
    const stepper = h("div.stepper", {}, this.#heading, this.previous, this.next);
    this.element = h("div.facts", {}, stepper, this.#figures, this.#badges);
  }

  /** `charted` is the request as the chart has it, with what the provider reported. */
  show({ audit, computed }, charted, total) {
    const { n, model, time, purpose, prepared, tokens, budget } = audit;
    fill(
      this.#heading,
      h("h2", {}, words.requestOf(n, total)),
      h("p.one-line", { title: model }, model ?? words.noModelNamed),
      h("p", {}, fullTime(time)),
    );
    // Not `disabled`, which would drop the keyboard's focus at either end.
    this.previous.ariaDisabled = String(n === 1);
    this.next.ariaDisabled = String(n === total);
    const counted = !charted.usage?.estimated && charted.usage?.input;
    const cached = cachedShare(charted);
    fill(
      this.#figures,
      figure(words.contextTokens, number(tokens), budget > 0 && ` / ${number(budget)}`),
      figure(words.providerCounted, counted && number(counted)),
      figure(words.cached, cached !== undefined && percent(cached)),
    );
    fill(
      this.#badges,
      digestBadge(audit, computed),
      purpose !== "reply" && h("span.badge", { "data-part": "summary" }, words.purpose(purpose)),
      audit.embedder && h("span.badge", {}, words.withoutMeaning[audit.embedder]),
      audit.tokens_read && h("span.badge", {}, words.partlyRead(audit.tokens_read)),
      audit.leans_on_provider && h("span.badge", { title: words.heldHelp }, words.held),
      audit.removed_by_provider.map((removal) => h("span.badge", {}, words.removed(removal))),
      prepared && h("span.badge", { title: words.preparedHelp }, words.prepared),
    );
  }
}

function figure(label, value, rest) {
  const shown = value ? [value, rest && h("small", {}, rest)] : h("small", {}, words.notReported);
  return h("div", {}, h("dt", {}, label), h("dd", {}, shown));
}
