// A turn's events, each given once, however often the connection drops.

import { pathOf } from "./api.js";
import { Failure, request } from "./http.js";

export const ENDINGS = new Set([
  "answer_complete",
  "interrupted",
  "timeout",
  "rejected",
  "refused",
  "error",
]);

const RETRY_MS = [200, 1000, 3000];
const query = { markdown: true };

/** The key makes it safe to post again when the first try got no answer. */
export function send(id, body, signal) {
  const headers = { "Idempotency-Key": crypto.getRandomValues(new Uint32Array(4)).join("-") };
  const open = () => request("POST", `${pathOf(id)}/turns`, { query, body, headers, signal });
  return events(id, signal, open, RETRY_MS.length);
}

export function regenerate(id, seq, signal) {
  const open = () => request("POST", `${pathOf(id)}/regenerate`, { query, body: { seq }, signal });
  return events(id, signal, open, 0);
}

export function follow(id, turn, signal) {
  return events(id, signal, () => resume(id, turn, signal), Infinity);
}

function resume(id, turn, signal, lastEventId) {
  const headers = lastEventId && { "Last-Event-ID": lastEventId };
  return request("GET", `${pathOf(id)}/turns/${turn}`, { query, headers, signal });
}

/** Gives `{ name, data }`. An event named "dropped" tells that it is reconnecting. */
async function* events(id, signal, open, retries) {
  let turn, lastEventId;
  for (let failures = 0; ; failures += 1) {
    try {
      const response = await (turn ? resume(id, turn, signal, lastEventId) : open());
      if (turn) yield { name: "resumed" };
      for await (const event of serverSentEvents(response)) {
        if (event.name === "answer_begin") turn = event.data.turn;
        [lastEventId, failures] = [event.id, 0];
        yield event;
        if (ENDINGS.has(event.name)) return;
      }
      if (!turn) throw new Failure(0, "the stream ended before the turn began");
    } catch (error) {
      const refused = error.status && ![502, 503, 504].includes(error.status);
      if (signal.aborted || refused || (!turn && failures >= retries)) throw error;
    }
    if (turn) yield { name: "dropped" };
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS[failures] ?? RETRY_MS.at(-1)));
  }
}

// An EventSource can neither POST nor say why it was refused.
async function* serverSentEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const blocks = (unfinished + read.value).split("\n\n");
    unfinished = blocks.pop();
    for (const block of blocks) {
      const fields = block.split("\n").map((line) => /^(\w*): ?(.*)$/s.exec(line)?.slice(1) ?? []);
      const { id, event, data } = Object.fromEntries(fields);
      if (data) yield { id, name: event, data: JSON.parse(data) };
    }
  }
}
