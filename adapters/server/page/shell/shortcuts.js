// Keyboard shortcuts, and the sheet that lists them.

import { h, isComposing } from "../lib/dom.js";
import { words } from "../strings/index.js";
import { ask } from "./dialogs.js";

const MODIFIER = /Mac|iPhone|iPad/.test(navigator.platform) ? "⌘" : "Ctrl";

// Each needs the modifier, so that all of them work while typing and none fires by accident.
const COMMANDS = [
  { name: "search", key: "k" },
  { name: "create", key: "o", shift: true },
  { name: "inspect", key: "i" },
  { name: "help", key: "/" },
];

const LOCAL_KEYS = {
  send: ["Enter"],
  newLine: ["Shift", "Enter"],
  escape: ["Esc"],
  editLast: ["↑"],
  walk: ["↑", "↓"],
  step: ["←", "→"],
};

/** `actions` has a function for `escape`, `step`, and each command but `help`. */
export function listenForShortcuts(actions) {
  const commands = { ...actions, help: showShortcuts };
  document.addEventListener("keydown", (event) => {
    if (event.defaultPrevented || isComposing(event) || event.altKey) return;
    if (document.querySelector("dialog[open]")) return;
    if (event.ctrlKey || event.metaKey) {
      const command = COMMANDS.find((candidate) => matches(candidate, event));
      if (!command) return;
      event.preventDefault();
      commands[command.name]();
    } else if (event.key === "Escape") {
      actions.escape();
    } else if (!event.shiftKey && !event.target.matches("input, textarea")) {
      const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (direction) actions.step(direction);
    }
  });
}

// Some layouts need Shift to type a slash.
const matches = ({ key, shift = false }, event) =>
  event.key?.toLowerCase() === key && (key === "/" || event.shiftKey === shift);

export function showShortcuts() {
  const commands = COMMANDS.map(({ name, key, shift }) => [
    name,
    [MODIFIER, shift && "Shift", key.toUpperCase()].filter(Boolean),
  ]);
  const rows = [...commands, ...Object.entries(LOCAL_KEYS)].map(([name, keys]) => [
    h("dt", {}, words.shortcut[name]),
    h(
      "dd",
      {},
      keys.map((key) => h("kbd", {}, key)),
    ),
  ]);
  ask({ title: words.shortcuts, body: h("dl.shortcuts", {}, rows) });
}
