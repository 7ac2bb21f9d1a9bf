// Requests to the API. Addresses are relative, so the page works under any prefix.

import { words } from "../strings/index.js";

/** `status` is 0 where the server was not reached. */
export class Failure extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function address(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined);
  return `api/${path}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

export async function request(method, path, { query, body, headers = {}, signal } = {}) {
  const json = body && { "Content-Type": "application/json" };
  const options = { method, signal, headers: { ...json, ...headers }, body: JSON.stringify(body) };
  const response = await fetch(address(path, query), options).catch((error) => {
    throw signal?.aborted ? error : new Failure(0, words.unreachable);
  });
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("signedout"));
  const { error } = await response.json().catch(() => ({})); // a proxy's refusal is not JSON
  throw new Failure(response.status, error?.message ?? words.refused(response.status));
}

async function json(method, path, options) {
  const response = await request(method, path, options);
  return response.status === 204 ? undefined : response.json();
}

export const get = (path, query) => json("GET", path, { query });
export const post = (path, body) => json("POST", path, { body });
export const patch = (path, body) => json("PATCH", path, { body });
