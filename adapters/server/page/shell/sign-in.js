// Asks for a token, which the server swaps for a cookie. The page keeps no copy.

import * as api from "../client/api.js";
import { h } from "../lib/dom.js";
import { words } from "../strings/index.js";
import { brand, languageButton } from "./sidebar.js";

const FITS_IN_A_HEADER = /^[ -~]+$/;

export function signInView() {
  const token = h("input", {
    type: "password",
    required: true,
    autofocus: true,
    autocomplete: "off",
  });
  const problem = h("p", { role: "alert" });
  const onsubmit = (event) => {
    event.preventDefault();
    if (!FITS_IN_A_HEADER.test(token.value.trim())) return refuse({ status: 401 });
    api.signIn(token.value.trim()).then(() => location.reload(), refuse);
  };
  function refuse({ status, message }) {
    problem.textContent = status === 401 ? words.wrongToken : message;
    token.select();
  }
  return h(
    "main.sign-in",
    {},
    h(
      "form.empty",
      { onsubmit },
      h("h1", {}, brand()),
      h("p", {}, words.signInHelp),
      h("label.field", {}, words.token, token),
      h("button.primary", {}, words.signIn),
      problem,
      languageButton(),
    ),
  );
}
