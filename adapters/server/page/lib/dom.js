// Building elements. A string child becomes a text node, so no text can ever become markup.

/** `h("button.primary", { onclick }, "Save")`. Attributes and children that are absent are skipped. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined || value === null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    // The CSP refuses a style attribute, but allows the same through the object model.
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

/** Words for a screen reader alone. */
export const spoken = (text) => h("span.spoken", {}, text);

/** Scrolls to an element, and lights it up for a moment. */
export function reveal(element, block = "center") {
  element.scrollIntoView({ block });
  element.classList.remove("revealed");
  element.getBoundingClientRect(); // a reflow in between restarts the animation
  element.classList.add("revealed");
}

/** Safari ends a composition just before the Enter that confirmed it, and marks that key 229. */
export const isComposing = (event) => event.isComposing || event.keyCode === 229;

export const isPlainEnter = (event) =>
  event.key === "Enter" && !event.shiftKey && !isComposing(event);

/** Makes a list one tab stop, whose `items` are reached with the arrows, Home and End. */
export function arrowThrough(list, items, [back, forward] = ["ArrowUp", "ArrowDown"]) {
  list.addEventListener("keydown", (event) => {
    const all = [...list.querySelectorAll(items)];
    const at = all.indexOf(event.target);
    const to = { [back]: at - 1, [forward]: at + 1, Home: 0, End: all.length - 1 }[event.key];
    if (at < 0 || to === undefined) return;
    event.preventDefault();
    event.stopPropagation();
    all[to]?.focus();
  });
  list.addEventListener("focusin", (event) => {
    const focused = event.target.closest(items);
    if (!focused) return;
    for (const item of list.querySelectorAll(items)) item.tabIndex = item === focused ? 0 : -1;
  });
}

/** Leaves in place the elements that stay, and with them the focus and any selection. */
export function arrange(parent, elements) {
  const staying = new Set(elements);
  for (const child of [...parent.children]) if (!staying.has(child)) child.remove();
  elements.forEach((element, at) => {
    if (parent.children[at] !== element) parent.insertBefore(element, parent.children[at] ?? null);
  });
}
