// The requests that the chart shows at one time: all of them, or those around one.

import * as api from "../client/api.js";

const PIXELS_PER_BAR = 7;

/** Each gains `compacted`, if history was compacted between the reply before and it. */
export async function loadStretch(id, n, total) {
  const most = Math.min(400, Math.round(innerWidth / PIXELS_PER_BAR));
  const after = Math.max(0, Math.min(n - Math.ceil(most / 2), total - most));
  const requests = await api.requests(id, after, Math.min(most, total));
  let before = after ? undefined : { summary: 0, floor: 0 };
  return requests.map((request) => {
    if (request.purpose !== "reply") return request;
    const compacted = before && (request.summary > before.summary || request.floor > before.floor);
    before = request;
    return { ...request, compacted };
  });
}
