// What this browser remembers. Two apps mounted on one host each have their own.

const PREFIX = `turnlog:${location.pathname}:`;

// Storage throws where it is full or switched off. The page then works, and forgets.
function over(storage) {
  return {
    get(name) {
      try {
        return window[storage].getItem(PREFIX + name);
      } catch {
        return null;
      }
    },
    set(name, value) {
      try {
        if (value) window[storage].setItem(PREFIX + name, value);
        else window[storage].removeItem(PREFIX + name);
      } catch {
        // nothing is remembered
      }
    },
  };
}

export const preferences = over("localStorage");

/** Unsent text, kept only for as long as the tab. */
export const drafts = over("sessionStorage");
