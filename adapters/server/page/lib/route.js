// Where the page is, kept in the URL's fragment:
//   #/new                  a conversation that has not begun
//   #/c/ID                 a conversation          #/c/ID/message/SEQ   at one message
//   #/c/ID/request/N       the inspector (N may be "last")
//   #/c/ID/reply/SEQ       the inspector, on the request behind a reply

const PATTERN = /^#\/c\/([^/]+)(?:\/(message|request|reply)\/(\d+|last))?\/?$/;

export const NEW = "#/new";

export function link(id, place, number) {
  const conversation = `#/c/${encodeURIComponent(id)}`;
  return place ? `${conversation}/${place}/${number}` : conversation;
}

/** `{ id, place, number }`, of which any may be missing. */
export function currentRoute() {
  const [, id, place, number] = PATTERN.exec(location.hash) ?? [];
  try {
    return { id: id && decodeURIComponent(id), place, number: Number(number) || undefined };
  } catch {
    return {}; // a mistyped percent escape
  }
}

export function go(fragment) {
  if (location.hash === fragment) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = fragment;
}

/** Changes the address alone: nothing is redrawn, and Back skips it. */
export const settle = (fragment) => history.replaceState(null, "", fragment);
