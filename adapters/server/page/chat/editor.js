// Rewording a message where it stands.

import { h, isComposing, isPlainEnter } from "../lib/dom.js";
import { words } from "../strings/index.js";

export function openEditor(article, text, onsave) {
  if (article.querySelector(".editor")) return;
  const input = h("textarea", { dir: "auto", required: true, "aria-label": words.edit }, text);
  const close = () => {
    form.remove();
    article.focus();
  };
  const onsubmit = (event) => {
    event.preventDefault();
    if (input.value.trim()) onsave(input.value);
  };
  const onkeydown = (event) => {
    const cancels = event.key === "Escape" && !isComposing(event);
    if (!cancels && !(event.target === input && isPlainEnter(event))) return;
    event.preventDefault();
    if (cancels) close();
    else form.requestSubmit();
  };
  const form = h(
    "form.editor",
    { onsubmit, onkeydown },
    input,
    h(
      "div.buttons",
      {},
      h("p", {}, words.editWarning),
      h("button", { type: "button", onclick: close }, words.cancel),
      h("button.primary", {}, words.saveAndSend),
    ),
  );
  article.append(form);
  input.focus();
  input.setSelectionRange(text.length, text.length);
}
