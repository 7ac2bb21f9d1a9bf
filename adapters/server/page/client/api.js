// The routes that the page uses.

import { address, get, patch, post, request } from "./http.js";

export const pathOf = (id) => `conversations/${encodeURIComponent(id)}`;

export const me = () => get("me");
export const signIn = (token) =>
  request("POST", "login", { headers: { Authorization: `Bearer ${token}` } });
export const signOut = () => post("logout");

export const sessions = (limit, before) => get("conversations", { limit, before });
export const search = (query, limit) => get("search", { query, limit });
export const markdown = async (text) => (await post("markdown", { text })).markdown;

export const create = () => post("conversations");
export const conversation = (id) => get(pathOf(id));
export const rename = (id, title) => patch(pathOf(id), { title });
export const remove = (id) => request("DELETE", pathOf(id));
export const interrupt = (id) => post(`${pathOf(id)}/interrupt`);

export const history = (id, page) => get(`${pathOf(id)}/messages`, { ...page, markdown: true });
export const summaries = (id, after, through) => get(`${pathOf(id)}/summaries`, { after, through });
export const edit = (id, seq, text) => post(`${pathOf(id)}/messages/${seq}/edit`, { text });

/** Nothing if it has left the history. */
export async function message(id, seq) {
  const [found] = await get(`${pathOf(id)}/messages`, { after: seq - 1, before: seq + 1 });
  return found;
}

export const requests = (id, after, limit) => get(`${pathOf(id)}/requests`, { after, limit });
export const audit = (id, n, page) => get(`${pathOf(id)}/requests/${n}`, page);
export const auditReply = (id, seq) => get(`${pathOf(id)}/messages/${seq}/audit`, { limit: 1 });
export const diff = (id, n) => get(`${pathOf(id)}/requests/${n}/diff`);
export const rawAddress = (id, n) => address(`${pathOf(id)}/requests/${n}/raw`);
export const raw = async (id, n) =>
  (await request("GET", `${pathOf(id)}/requests/${n}/raw`)).arrayBuffer();
