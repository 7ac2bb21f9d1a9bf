// The column on the left, which on a narrow screen is a drawer.

import * as api from "../client/api.js";
import { h } from "../lib/dom.js";
import { icon, iconButton } from "../lib/icons.js";
import { NEW, go } from "../lib/route.js";
import { switchLanguage, words } from "../strings/index.js";
import { report } from "./notices.js";
import { showShortcuts } from "./shortcuts.js";
import { switchTheme } from "./theme.js";

export const brand = (...more) =>
  h(
    "div.brand",
    {},
    h("img", { src: "icon.svg", alt: "", width: 24, height: 24 }),
    "turnlog",
    more,
  );

export const languageButton = () =>
  h(
    "button.quiet",
    { type: "button", lang: words.otherLanguage.tag, onclick: switchLanguage },
    words.otherLanguage.name,
  );

export function sidebar(sessions, search, onclose) {
  const signOut = () => api.signOut().then(() => location.reload(), report);
  return h(
    "aside.sidebar",
    { onclick: ({ target }) => target.closest("a, .create") && onclose() },
    brand(iconButton("close", words.close, onclose)),
    h("button.create", { onclick: () => go(NEW) }, icon("plus"), words.newConversation),
    search.box,
    sessions.element,
    search.results,
    h(
      "footer",
      {},
      languageButton(),
      iconButton("theme", words.switchTheme, switchTheme),
      iconButton("keyboard", words.shortcuts, showShortcuts),
      iconButton("leave", words.signOut, signOut),
    ),
  );
}
