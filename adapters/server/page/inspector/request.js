// The request as the provider reads it, and where its tokens went.

import { h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { words } from "../strings/index.js";
import { KINDS } from "./parts.js";

const ORDINARY = new Set(["history", "system", "tools"]);

/** Each part gains the `element` that shows it. */
export function requestView(sections) {
  if (!sections.length) return h("p.aside", {}, words.nothingLeft);
  return [
    breakdown(sections.flatMap(({ parts }) => parts)),
    h("ol.sections.bare", {}, sections.map(sectionView)),
  ];
}

function breakdown(parts) {
  const totals = KINDS.map((kind) => ({
    kind,
    tokens: parts.reduce((sum, part) => sum + (part.kind === kind ? part.tokens : 0), 0),
  })).filter(({ tokens }) => tokens);
  const slice = ({ kind, tokens }) => h("span", { "data-part": kind, "--share": tokens });
  const entry = ({ kind, tokens }) =>
    h("li.key", { "data-part": kind }, words.part[kind], " ", h("b", {}, number(tokens)));
  return h(
    "div.breakdown",
    {},
    h("div.stack", { "aria-hidden": "true" }, totals.map(slice)),
    h("ul.legend.bare", { "aria-label": words.tokensPerPart }, totals.map(entry)),
  );
}

export function sectionView({ role, tokens, parts }) {
  return h(
    "li.section",
    {},
    h("code.role", {}, role),
    h("div.parts", {}, parts.map(partView)),
    h("span.count", { title: words.estimatedTokens }, number(tokens)),
  );
}

function partView(part) {
  const { kind, text, tokens } = part;
  const label =
    !ORDINARY.has(kind) &&
    h("div.label", {}, words.part[kind], " ", h("span", {}, `≈ ${words.tokens(tokens)}`));
  part.element = h(
    `div.part${label ? ".marked" : ""}`,
    { "data-part": kind, tabindex: -1 },
    label,
    h("div.plain", { dir: "auto" }, label && kind !== "question" ? withQuietTags(text) : text),
  );
  return part.element;
}

// The model read the tags too, so they stay, in a lighter voice.
function withQuietTags(block) {
  const [start, end] = [block.indexOf("\n"), block.lastIndexOf("\n") + 1];
  const tag = (text) => h("code.tag", {}, text);
  return [tag(block.slice(0, start)), block.slice(start, end), tag(block.slice(end))];
}
