// Starts the page: the app if the browser is signed in, else the form that asks for a token.

import { App } from "./app.js";
import * as api from "./client/api.js";
import { h } from "./lib/dom.js";
import { icon } from "./lib/icons.js";
import { signInView } from "./shell/sign-in.js";
import { applyTheme } from "./shell/theme.js";
import { words } from "./strings/index.js";

function show(view) {
  document.querySelector(".app, main")?.remove();
  document.body.prepend(view);
}

function cannotStart({ message }) {
  const retry = h("button", { onclick: () => location.reload() }, words.retry);
  return h("main.sign-in", {}, h("div.empty", {}, icon("alert"), h("h1", {}, message), retry));
}

document.documentElement.lang = words.languageTag;
applyTheme();
addEventListener("signedout", () => show(signInView()), { once: true });

try {
  const app = new App(await api.me());
  show(app.element);
  await app.start();
} catch (error) {
  if (error.status === undefined) throw error;
  if (error.status !== 401) show(cannotStart(error));
}
