// What changed since the request before, and what that does to the provider's cache.

import { h, spoken } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { words } from "../strings/index.js";
import { cut } from "./parts.js";
import { sectionView } from "./request.js";

export function diffView({ audit, diff }, linkTo) {
  const { previous, shared, shared_tokens, changed_settings } = diff;
  const [removed, added] = [diff.removed, diff.added].map((side) =>
    side.map((section) => cut(section, audit)),
  );
  if (!previous) return [h("p.aside", {}, words.firstRequest), changes("added", added)];
  return [
    h(
      "div.verdict",
      {},
      h("a", { href: linkTo(previous) }, words.comparedWith(previous)),
      diff.prefix_broken
        ? h("span.badge.warning", {}, icon("alert"), words.prefixBroken)
        : h("span.badge.good", {}, icon("check"), words.prefixKept),
    ),
    changed_settings.length > 0 && h("p.aside", {}, words.changedSettings(changed_settings)),
    h("p.unchanged", {}, words.sharedPrefix(shared, shared_tokens)),
    changes("removed", removed),
    changes("added", added),
  ];
}

function changes(kind, sections) {
  if (!sections.length) return null;
  const tokens = sections.reduce((sum, section) => sum + section.tokens, 0);
  const sign = h("span", { "aria-hidden": "true" }, kind === "added" ? "+ " : "− ");
  return h(
    `section.changes.${kind}`,
    {},
    h(
      "h3",
      {},
      sign,
      words.change[kind],
      spoken(": "),
      h("span", {}, words.size(sections.length, tokens)),
    ),
    h("ol.sections.bare", {}, sections.map(sectionView)),
  );
}
