// The one place where the page's parts are wired. It shows whatever the address names.

import { Chat } from "./chat/chat.js";
import * as api from "./client/api.js";
import { Inspector } from "./inspector/inspector.js";
import { fill, h } from "./lib/dom.js";
import { icon } from "./lib/icons.js";
import { Latest } from "./lib/latest.js";
import { preferences } from "./lib/preferences.js";
import { NEW, currentRoute, go, link, settle } from "./lib/route.js";
import { askTitle, confirmDelete } from "./shell/dialogs.js";
import { Header } from "./shell/header.js";
import { announce, report } from "./shell/notices.js";
import { Search } from "./shell/search.js";
import { Sessions } from "./shell/sessions.js";
import { listenForShortcuts } from "./shell/shortcuts.js";
import { sidebar } from "./shell/sidebar.js";
import { words } from "./strings/index.js";

const hasKeyboard = () => matchMedia("(pointer: fine)").matches;

export class App {
  #visits = new Latest();
  #refreshes = new Latest();
  #inspector = new Inspector();
  #problem = h("div.empty");
  #conversation;

  constructor(me) {
    const commands = {
      onrename: (conversation) => this.#rename(conversation).catch(report),
      ondelete: (conversation) => this.#delete(conversation).catch(report),
    };
    const closeDrawer = () => this.#setDrawer(false);
    this.me = me;
    this.sessions = new Sessions(commands);
    this.search = new Search(this.sessions);
    this.header = new Header({
      ...commands,
      canAudit: me.operator,
      onmenu: () => this.#setDrawer(true),
    });
    this.chat = new Chat(me, {
      oncreate: (conversation) => this.#created(conversation),
      onchange: () => this.#refresh().catch(report),
    });
    this.views = [this.chat.element, this.#inspector.element, this.#problem];
    this.main = h("main", { tabindex: -1 }, this.header.element, this.views);
    this.sidebar = sidebar(this.sessions, this.search, closeDrawer);
    const skip = h("button.skip", { onclick: () => this.#focusView() }, words.skip);
    this.element = h(
      "div.app",
      {},
      skip,
      this.sidebar,
      h("div.scrim", { onclick: closeDrawer }),
      this.main,
    );
    this.#showView(undefined);
  }

  async start() {
    this.#listen();
    const listed = this.sessions.refresh().catch(report);
    if (!currentRoute().id && location.hash !== NEW) {
      await listed;
      const id = (await this.#remembered())?.id ?? this.sessions.loaded[0]?.id;
      settle(id ? link(id) : NEW);
    }
    await this.#visit();
  }

  // It may have been deleted since, or another log may be served here now.
  async #remembered() {
    const id = preferences.get(`active:${this.me.user}`);
    if (!id) return undefined;
    const listed = this.sessions.loaded.find((session) => session.id === id);
    return listed ?? api.conversation(id).catch(() => undefined);
  }

  #listen() {
    addEventListener("hashchange", () => this.#visit());
    // Another tab, the command line or a program may have written meanwhile.
    document.addEventListener(
      "visibilitychange",
      () => document.hidden || this.#refresh().catch(report),
    );
    matchMedia("(max-width: 860px)").addEventListener("change", () => this.#setDrawer(false));
    listenForShortcuts({
      create: () => go(NEW),
      inspect: () => this.#toggleInspector(),
      escape: () => this.#escape(),
      step: (direction) => this.#inspecting && this.#inspector.step(direction),
      search: () => {
        if (!this.search.input.checkVisibility({ visibilityProperty: true })) this.#setDrawer(true);
        this.search.input.select();
        this.search.input.focus();
      },
    });
  }

  get #inspecting() {
    return !this.#inspector.element.hidden;
  }

  async #visit() {
    const [isCurrent, route] = [this.#visits.begin(), currentRoute()];
    this.#inspector.close();
    try {
      const conversation = route.id ? await api.conversation(route.id) : undefined;
      if (isCurrent()) await this.#open(conversation, route);
    } catch (error) {
      if (isCurrent()) this.#showProblem(error);
    }
  }

  async #open(conversation, route) {
    const inspecting = this.me.operator && ["request", "reply"].includes(route.place);
    const seq = route.place === "message" ? route.number : undefined;
    this.#setConversation(conversation);
    this.#showView(inspecting ? this.#inspector.element : this.chat.element);
    // The chat stays open behind the inspector, so that a running reply is not lost sight of.
    const opening = [this.chat.open(conversation, seq)];
    if (inspecting) opening.push(this.#inspector.open(conversation, route));
    if (!seq) this.#focusView();
    await Promise.all(opening);
  }

  #setConversation(conversation) {
    this.#conversation = conversation;
    this.header.show(conversation);
    this.sessions.setActive(conversation?.id);
    preferences.set(`active:${this.me.user}`, conversation?.id);
  }

  #showView(shown) {
    for (const view of this.views) view.hidden = view !== shown;
    this.header.element.hidden = !shown;
    this.header.setInspecting(this.#inspecting);
  }

  #showProblem({ status, message }) {
    const retry = h("button", { onclick: () => this.#visit() }, words.retry);
    const title = status === 404 ? words.notFound : words.cannotOpen;
    fill(
      this.#problem,
      icon("alert"),
      h("h2", {}, title),
      h("p", {}, message),
      status !== 404 && retry,
    );
    this.chat.close();
    this.#setConversation(undefined);
    this.#showView(this.#problem);
    announce(title);
  }

  // On a phone, focusing the composer would cover the conversation with the keyboard.
  #focusView() {
    if (!this.chat.element.hidden && this.chat.canWrite && hasKeyboard())
      this.chat.composer.focus();
    else this.main.focus();
  }

  #created(conversation) {
    settle(link(conversation.id));
    this.#setConversation(conversation);
  }

  async #refresh() {
    const [isNewest, id] = [this.#refreshes.begin(), this.#conversation?.id];
    this.sessions.refresh().catch(report);
    const conversation = id && (await api.conversation(id));
    if (!id || !isNewest() || id !== this.#conversation?.id) return;
    this.#setConversation(conversation);
    await this.chat.open(conversation);
  }

  async #rename({ id, title }) {
    const renamed = await askTitle(title);
    if (!renamed || renamed === title) return;
    await api.rename(id, renamed);
    await this.#refresh();
  }

  async #delete({ id, title }) {
    if (!(await confirmDelete(title))) return;
    if (id === this.chat.id) this.chat.close();
    try {
      await api.remove(id);
      announce(words.deleted(title));
      await Promise.all([this.sessions.refresh(), this.search.run()]);
      const [next] = this.sessions.loaded;
      if (id === this.#conversation?.id) settle(next ? link(next.id) : NEW);
    } finally {
      if (id === this.#conversation?.id) await this.#visit();
    }
  }

  #toggleInspector() {
    const id = this.#conversation?.id;
    if (id && this.me.operator) go(this.#inspecting ? link(id) : link(id, "request", "last"));
  }

  #escape() {
    if (this.main.inert) this.#setDrawer(false);
    else if (this.#inspecting) this.#toggleInspector();
    else if (!this.chat.composer.cancelQuote()) this.chat.stop();
  }

  #setDrawer(open) {
    if (open === this.main.inert) return;
    this.element.classList.toggle("drawer-open", open);
    this.main.inert = open;
    (open ? this.sidebar.querySelector(".create") : this.header.menu).focus();
  }
}
