// Where a message is written: the text box, the quote bar, and the button that sends or stops.

import { fill, h, isPlainEnter } from "../lib/dom.js";
import { excerpt } from "../lib/format.js";
import { icon, iconButton } from "../lib/icons.js";
import { drafts } from "../lib/preferences.js";
import { words } from "../strings/index.js";

const SET_A_MODEL = "turnlog serve --model openai:NAME";

export class Composer {
  #draft = { name: "" };
  #quote;
  #running = false;
  #text = h("textarea", { rows: 1, dir: "auto", "aria-label": words.message });
  #button = h("button.primary.square");
  #quoteBar = h("div.quote-bar", { hidden: true, role: "group", "aria-label": words.quoting });
  #form = h("form.composer", {}, this.#quoteBar, h("div.entry", {}, this.#text, this.#button));

  /** `onsend(text, quote)` resolves to whether the server took the message. */
  constructor(me, handlers) {
    this.me = me;
    this.handlers = handlers;
    this.element = h("div");
    this.#text.placeholder = words.writeAMessage;
    this.#text.addEventListener("input", () => this.#changed());
    this.#text.addEventListener("keydown", (event) => this.#pressed(event));
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      if (this.#running) handlers.onstop();
      else this.#send();
      this.focus();
    });
  }

  get canWrite() {
    return this.element.contains(this.#form);
  }

  /** Turns to a conversation, or with no `id` to a new one, and to its draft. */
  open(id, { ended = false, stops_at: damaged = null } = {}) {
    const name = `draft:${id ?? ""}`;
    if (name !== this.#draft.name) {
      this.#draft = { name };
      this.#text.value = drafts.get(name) ?? "";
      this.cancelQuote();
    }
    if (damaged) fill(this.element, closed(words.stopsAt(damaged), words.stopsAtHelp));
    else if (ended) fill(this.element, closed(words.ended, words.endedHelp));
    else if (!this.me.has_model) fill(this.element, noModel(this.me));
    else if (!this.canWrite) fill(this.element, this.#form, hint(this.me.model));
    this.#changed();
  }

  /** The new conversation has its id now. What is being typed stays. */
  adopt(id) {
    drafts.set(this.#draft.name, "");
    this.#draft.name = `draft:${id}`;
    this.#changed();
  }

  focus() {
    this.#text.focus();
  }

  setRunning(running) {
    this.#running = running;
    this.#changed();
  }

  quote(message) {
    this.#quote = message;
    const cancel = iconButton("close", words.cancelQuote, () => {
      this.cancelQuote();
      this.focus();
    });
    const who = h("b", {}, message.speaker ?? words.role[message.role]);
    fill(this.#quoteBar, icon("quote"), who, h("span.one-line", {}, excerpt(message.text)), cancel);
    this.#quoteBar.hidden = false;
    this.focus();
  }

  /** Returns whether there was one. */
  cancelQuote() {
    const quoted = Boolean(this.#quote);
    this.#quote = undefined;
    this.#quoteBar.hidden = true;
    return quoted;
  }

  #pressed(event) {
    if (isPlainEnter(event)) {
      event.preventDefault();
      if (!this.#running) this.#send();
    } else if (event.key === "ArrowUp" && !this.#text.value && !this.#running) {
      event.preventDefault();
      this.handlers.oneditlast();
    }
  }

  async #send() {
    const [text, quote, draft] = [this.#text.value, this.#quote, this.#draft];
    if (!text.trim()) return;
    this.#text.value = "";
    this.cancelQuote();
    this.#changed();
    if (await this.handlers.onsend(text, quote)) return;
    // A refused message is handed back, to be shortened or sent again.
    if (draft !== this.#draft) return drafts.set(draft.name, text);
    this.#text.value = [text, this.#text.value].filter(Boolean).join("\n");
    if (quote) this.quote(quote);
    this.#changed();
  }

  #changed() {
    drafts.set(this.#draft.name, this.#text.value);
    this.#text.style.height = "auto";
    if (this.#text.value) this.#text.style.height = `${this.#text.scrollHeight}px`;
    const name = this.#running ? "stop" : "send";
    this.#button.title = this.#button.ariaLabel = words[name];
    this.#button.classList.toggle("stop", this.#running);
    this.#button.disabled = !this.#running && !this.#text.value.trim();
    fill(this.#button, icon(name));
  }
}

const hint = (model) =>
  h("p.hint", {}, h("span", {}, words.sendHint), h("span.one-line", {}, model));

const noModel = ({ operator }) =>
  operator
    ? closed(words.noModel, words.noModelHelp, SET_A_MODEL)
    : closed(words.noModel, words.noModelHelpForUser);

const closed = (title, help, command) =>
  h("div.closed", {}, h("b", {}, title), h("p.muted", {}, help), command && h("code", {}, command));
