// Context size by request, with compactions and the cached share. It steps through the requests:
// by a click on a bar, or with the slider, which spans them all.

import { fill, h } from "../lib/dom.js";
import { number, percent } from "../lib/format.js";
import { words } from "../strings/index.js";

// A budget far above every request would flatten the bars, so it is then left off the scale.
const FARTHEST_BUDGET = 4;
const short = new Intl.NumberFormat("en", { notation: "compact" }).format;

export const cachedShare = ({ usage }) =>
  usage?.input && usage.cached != null ? usage.cached / usage.input : undefined;

export class Chart {
  #caption = h("figcaption");
  #plot = h("div.plot", { role: "img" });
  #readout = h("div.readout", { hidden: true });
  #slider = h("input", { type: "range", min: 1, "aria-label": words.request });
  #last = h("span");

  constructor(onpick) {
    this.onpick = onpick;
    this.#slider.addEventListener("input", () => onpick(this.#slider.valueAsNumber));
    this.#plot.addEventListener("pointerleave", () => (this.#readout.hidden = true));
    const scrubber = h("div.scrubber", {}, h("span", {}, "1"), this.#slider, this.#last);
    this.element = h("figure.chart", {}, this.#caption, this.#plot, scrubber);
  }

  /** `requests` are a stretch of the `total`, and include number `current`. The slider may have
   * moved on to `wanted`. */
  show(requests, current, total, wanted) {
    const largest = Math.max(...requests.map(({ tokens }) => tokens));
    const budgets = requests
      .map(({ budget }) => budget)
      .filter((b) => b <= FARTHEST_BUDGET * largest);
    const top = Math.max(1, largest, ...budgets);
    const slots = requests.map((request, at) =>
      this.#slot(request, top, request.n === current, (at + 0.5) / requests.length),
    );
    const rule = (share) =>
      h("div.rule", { "--height": share }, h("span", {}, short(Math.round(top * share))));
    fill(this.#plot, [0, 0.5, 1].map(rule), h("div.bars", {}, slots), this.#readout);
    fill(this.#caption, title(requests, total), legend(requests, budgets.some(Boolean)));
    const compactions = requests.filter(({ compacted }) => compacted).length;
    this.#plot.ariaLabel = words.chartDescription(requests.length, largest, compactions);
    this.#slider.max = total;
    this.#slider.value = wanted;
    this.#slider.ariaValueText = describe(requests.find(({ n }) => n === current));
    this.#last.textContent = number(total);
  }

  #slot(request, top, isCurrent, at) {
    const { n, tokens, budget, purpose, compacted } = request;
    const onpointerenter = ({ pointerType }) => {
      this.#readout.textContent = describe(request);
      this.#readout.style.setProperty("--at", at);
      this.#readout.hidden = pointerType === "touch";
    };
    const slot = h(
      "div.slot",
      { "data-n": n, onclick: () => this.onpick(n), onpointerenter },
      budget > 0 && budget <= top && h("div.limit", { "--height": budget / top }),
      h("div.bar", { "--height": tokens / top, "--cached-share": cachedShare(request) ?? 0 }),
    );
    slot.classList.toggle("current", isCurrent);
    slot.classList.toggle("compacted", Boolean(compacted));
    slot.classList.toggle("side", purpose !== "reply");
    return slot;
  }
}

function title(requests, total) {
  const stretch = requests.length < total && words.stretch(requests[0].n, requests.at(-1).n);
  return [h("b", {}, words.contextSize), stretch && h("span.muted", {}, stretch)];
}

function legend(requests, hasBudget) {
  const shown = {
    fresh: true,
    cached: requests.some(cachedShare),
    side: requests.some(({ purpose }) => purpose !== "reply"),
    compacted: requests.some(({ compacted }) => compacted),
    budget: hasBudget,
  };
  const keys = Object.keys(shown).filter((name) => shown[name]);
  return h(
    "ul.legend.bare",
    {},
    keys.map((name) => h(`li.key.${name}`, {}, words.chartKey[name])),
  );
}

function describe(request) {
  const { n, tokens, purpose, compacted } = request;
  const cached = cachedShare(request);
  const facts = [
    words.requestNumber(n),
    purpose !== "reply" && words.purpose(purpose),
    words.tokens(tokens),
    cached !== undefined && words.cachedShare(percent(cached)),
    compacted && words.afterCompaction,
  ];
  return facts.filter(Boolean).join(" · ");
}
