// Modal questions. The browser's own dialog traps the focus and gives it back.

import { h } from "../lib/dom.js";
import { words } from "../strings/index.js";

/** Resolves to whether the reader chose `action`. With none, it only informs. */
export function ask({ title, body, action, dangerous = false }) {
  const cancel = h(
    "button",
    { type: "button", autofocus: dangerous || !action, onclick: () => dialog.close() },
    action ? words.cancel : words.close,
  );
  const confirm =
    action && h(`button.${dangerous ? "danger" : "primary"}`, { value: "yes" }, action);
  const dialog = h(
    "dialog",
    { "aria-labelledby": "dialog-title" },
    h(
      "form",
      { method: "dialog" },
      h("h2", { id: "dialog-title" }, title),
      body,
      h("div.buttons", {}, cancel, confirm),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  dialog.querySelector("input")?.select();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}

/** Resolves to the new title, or to nothing. */
export async function askTitle(title) {
  const input = h("input", { value: title, required: true, pattern: ".*\\S.*", autofocus: true });
  const body = h("label.field", {}, words.title, input);
  const agreed = await ask({ title: words.renameConversation, body, action: words.save });
  return agreed ? input.value.trim() : undefined;
}

export const confirmDelete = (title) =>
  ask({
    title: words.deleteQuestion,
    body: h("p", {}, words.deleteWarning(title)),
    action: words.delete,
    dangerous: true,
  });
