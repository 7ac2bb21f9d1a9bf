// Tabs, with the keys and roles that assistive technology expects.

import { arrowThrough, fill, h } from "./dom.js";

export class Tabs {
  #tabs = new Map();
  #views = {};

  /** `labels` maps each tab's name to its words. */
  constructor(id, labels) {
    for (const [name, label] of Object.entries(labels)) {
      const choose = () => this.selected !== name && this.select(name);
      const attributes = { role: "tab", id: `${id}-${name}`, "aria-controls": id };
      this.#tabs.set(name, h("button", { ...attributes, onclick: choose, onfocus: choose }, label));
    }
    this.list = h("div.segmented", { role: "tablist" }, ...this.#tabs.values());
    this.panel = h("div.scroller", { role: "tabpanel", id, tabindex: 0 });
    arrowThrough(this.list, "[role=tab]", ["ArrowLeft", "ArrowRight"]);
    this.select(Object.keys(labels)[0]);
  }

  /** `views` has a function for each tab, which is called when that tab is shown. */
  show(views) {
    this.#views = views;
    this.select(this.selected);
  }

  select(name) {
    this.selected = name;
    for (const [other, tab] of this.#tabs) {
      tab.setAttribute("aria-selected", other === name);
      tab.tabIndex = other === name ? 0 : -1;
    }
    this.panel.setAttribute("aria-labelledby", this.#tabs.get(name).id);
    fill(this.panel, this.#views[name]?.());
    this.panel.scrollTop = 0;
  }
}
