// A reply's sources, as chips. Each opens its snippet.

import { fill, h } from "../lib/dom.js";
import { words } from "../strings/index.js";

export function citationsView(citations) {
  const snippet = h("blockquote", { hidden: true, "aria-live": "polite" });
  const chips = citations.map((citation, index) =>
    h(
      "button.chip",
      { "aria-expanded": "false", onclick: () => toggle(index) },
      h("b", {}, String(index + 1)),
      " ",
      h("span.one-line", {}, citation.title || citation.id),
    ),
  );

  function toggle(index) {
    const opening = chips[index].ariaExpanded === "false";
    chips.forEach((chip, other) => (chip.ariaExpanded = String(opening && other === index)));
    const { id, title, snippet: text } = citations[index];
    snippet.hidden = !opening;
    fill(
      snippet,
      h("p.plain", { dir: "auto" }, text || words.noSnippet),
      h("cite", {}, [title, id].filter(Boolean).join(" · ")),
    );
    snippet.scrollIntoView({ block: "nearest" });
  }

  const group = h("div.chips", { role: "group", "aria-label": words.sources }, chips);
  return h("div.citations", {}, group, snippet);
}
