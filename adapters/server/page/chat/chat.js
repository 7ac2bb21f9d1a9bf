// The chat view: it joins the thread and the composer, and runs the turns.

import * as api from "../client/api.js";
import * as turns from "../client/turns.js";
import { h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { ask } from "../shell/dialogs.js";
import { announce, notify, report } from "../shell/notices.js";
import { words } from "../strings/index.js";
import { Composer } from "./composer.js";
import { markdownNode } from "./markdown.js";
import { StreamingReply } from "./reply.js";
import { Thread } from "./thread.js";

export class Chat {
  #conversation;
  #visit = new AbortController();
  #running = false;
  #begun = false;
  #stopWanted = false;

  /** `oncreate(conversation)` tells of a new one, and `onchange()` that the open one has grown. */
  constructor(me, handlers) {
    this.handlers = handlers;
    this.canAudit = me.operator;
    this.thread = new Thread(this);
    this.composer = new Composer(me, {
      onsend: (text, quote) => this.send(text, quote),
      onstop: () => this.stop(),
      oneditlast: () => this.thread.editLastQuestion(),
    });
    const dock = h("div.dock", {}, this.thread.toEnd, this.composer.element);
    this.element = h("div.chat", {}, this.thread.element, dock);
  }

  get id() {
    return this.#conversation?.id;
  }

  get floor() {
    return this.#conversation?.floor;
  }

  get canWrite() {
    return this.composer.canWrite;
  }

  /** With no conversation, it is ready to start one. With `seq`, it shows that message.
   * Given the open one again, it catches up with it. */
  async open(conversation, seq) {
    const switching = !conversation || conversation.id !== this.id;
    if (switching) this.close();
    this.#conversation = conversation;
    this.composer.open(conversation?.id, conversation);
    if (switching && !conversation?.messages) this.thread.clear(welcome(this.canAudit));
    if (!conversation) return;
    const { signal } = this.#visit;
    if (!switching && !this.#running) await this.thread.refresh();
    if (seq) await this.thread.showMessage(seq);
    else if (switching) await this.thread.showEnd();
    if (conversation.turn && !this.#running && !signal.aborted) {
      this.#run(() => turns.follow(conversation.id, conversation.turn, signal));
    }
  }

  /** Stops listening. A running turn goes on, and is picked up on the next visit. */
  close() {
    this.#visit.abort();
    this.#visit = new AbortController();
    this.#conversation = undefined;
    this.#setRunning(false);
    this.thread.clear();
  }

  find = async (seq) => this.thread.find(seq) ?? api.message(this.id, seq);

  quote = (message) => this.composer.quote(message);

  send(text, quote) {
    return this.#ask(async (signal) => {
      if (!this.id) await this.#create(signal);
      return turns.send(this.id, { text, quote: quote?.seq }, signal);
    });
  }

  async regenerate({ seq }) {
    if (await this.#mayWithdraw(seq)) this.#ask((signal) => turns.regenerate(this.id, seq, signal));
  }

  async edit({ seq }, text) {
    if (!(await this.#mayWithdraw(seq))) return;
    const { id } = this;
    this.#ask(async (signal) => {
      const question = await api.edit(id, seq, text);
      if (!signal.aborted) await this.thread.refresh();
      return question.status === "rejected" ? [] : turns.regenerate(id, question.seq, signal);
    });
    this.composer.focus();
  }

  stop() {
    // Until the turn has begun, the server has nothing to interrupt.
    this.#stopWanted = this.#running && !this.#begun;
    if (this.#running && this.#begun) api.interrupt(this.id).catch(report);
  }

  async #create(signal) {
    const conversation = await api.create();
    signal.throwIfAborted();
    this.#conversation = conversation;
    this.composer.adopt(conversation.id);
    this.handlers.oncreate(conversation);
  }

  #mayWithdraw(seq) {
    if (!this.thread.hasQuestionAfter(seq)) return true;
    const body = h("p", {}, words.withdrawWarning);
    return ask({ title: words.withdrawQuestion, body, action: words.withdraw, dangerous: true });
  }

  async #ask(start) {
    if (this.#running) return notify(words.stillReplying);
    return this.#run(async (signal) => {
      if (this.id) await this.thread.showEnd();
      return start(signal);
    });
  }

  /** Resolves, once the turn is over or left, to whether it was seen to begin. */
  async #run(start) {
    const { signal } = this.#visit;
    let reply;
    this.#setRunning(true);
    try {
      for await (const event of await start(signal)) {
        signal.throwIfAborted();
        if (event.name === "answer_begin") reply = this.#begin(event.data.question);
        else if (turns.ENDINGS.has(event.name)) announce(spokenEnding(event.data));
        else reply.take(event);
      }
    } catch (error) {
      if (!signal.aborted) report(error);
    }
    if (!signal.aborted) await this.#end(signal);
    return Boolean(reply);
  }

  #begin(question) {
    const reply = new StreamingReply(this);
    this.#begun = true;
    this.thread.begin(question, reply.element);
    this.handlers.onchange();
    announce(words.replying);
    if (this.#stopWanted) this.stop();
    return reply;
  }

  async #end(signal) {
    if (this.id) {
      await this.handlers.onchange();
      if (!signal.aborted) await this.thread.refresh().catch(report);
    }
    if (!signal.aborted) this.#setRunning(false);
  }

  #setRunning(running) {
    this.#running = running;
    this.#begun = this.#stopWanted = false;
    this.composer.setRunning(running);
  }
}

function spokenEnding({ status, markdown, error }) {
  const text = markdown.map((block) => markdownNode(block).textContent).join(" ");
  return [status !== "completed" && words.status[status], text, error].filter(Boolean).join(". ");
}

const welcome = (canAudit) => [
  icon("chat"),
  h("h2", {}, words.welcome),
  h("p", {}, canAudit ? words.welcomeOperator : words.welcomeUser),
];
