// The request's exact bytes, and the check of their digest.

import { fill, h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { copyButton } from "../shell/notices.js";
import { words } from "../strings/index.js";

/** Nothing where the browser withholds its hash functions, as over plain HTTP off loopback. */
export async function sha256(bytes) {
  if (!crypto.subtle) return undefined;
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** The server has checked the digest. Where the browser could too, both must agree. */
export function digestBadge(audit, computed) {
  if (audit.erased) return h("span.badge.digest.warning", {}, icon("alert"), words.digestErased);
  if (!audit.verified || (computed && computed !== audit.sha256)) {
    return h("span.badge.digest.bad", {}, icon("alert"), words.digestDiffers);
  }
  return h(
    "span.badge.digest.good",
    { title: computed ? words.checkedTwice : words.checkedByServer },
    icon("shield"),
    words.digestVerified,
    " ",
    h("code", {}, audit.sha256.slice(0, 12)),
  );
}

export function bytesView({ audit, bytes, computed }, url) {
  const text = new TextDecoder().decode(bytes);
  const body = h("pre.body.plain", {}, text);
  const onchange = ({ target }) => fill(body, target.checked ? indented(text) : text);
  const digest = (label, value) => value && [h("dt", {}, label), h("dd", {}, h("code", {}, value))];
  return [
    h(
      "dl.digests",
      {},
      digest(words.recordedDigest, audit.sha256),
      digest(words.computedDigest, computed),
    ),
    h(
      "div.verdict",
      {},
      h("span.muted", {}, words.bytes(bytes.byteLength)),
      h("label.check", {}, h("input", { type: "checkbox", onchange }), words.indent),
      copyButton(text),
      h(
        "a.button",
        { href: url, download: `request-${audit.n}.json` },
        icon("download"),
        words.download,
      ),
    ),
    body,
  ];
}

function indented(text) {
  try {
    return JSON.stringify(JSON.parse(text), null, 2);
  } catch {
    return text; // a purge can leave a hole in the JSON
  }
}
