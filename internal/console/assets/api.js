// Calls to the admin API.

/** @import {Page, Ref, Summary} from './types.js' */

const tokenKey = 'relay-token';
const pollInterval = 2000;

/** The node refused a request, or (with status 0) did not answer. */
export class Problem extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** Fires "unauthenticated", "unreachable", "reachable", and "changed" after an action. */
export const events = new EventTarget();

/** The token lasts as long as the tab. Unlike a cookie, no other page can have it sent. */
export const token = {
  get: () => sessionStorage.getItem(tokenKey),
  set: (/** @type {string} */ value) => sessionStorage.setItem(tokenKey, value),
  forget: () => sessionStorage.removeItem(tokenKey),
};

/** @param {string} path @param {RequestInit} init @returns {Promise<Response>} */
export async function request(path, init) {
  const headers = new Headers(init.headers);
  headers.set('X-Requested-With', 'console');
  if (token.get()) headers.set('Authorization', `Bearer ${token.get()}`);
  let response;
  try {
    response = await fetch(`v1/admin/${path}`, {...init, headers});
  } catch (error) {
    if (init.signal?.aborted) throw error;
    events.dispatchEvent(new Event('unreachable'));
    throw new Problem(0, 'The node does not answer.');
  }
  // A proxy may answer in the node's stead.
  events.dispatchEvent(new Event(response.status === 502 || response.status === 504 ? 'unreachable' : 'reachable'));
  if (response.ok) return response;
  if (response.status === 401) events.dispatchEvent(new Event('unauthenticated'));
  const problem = await response.json().catch(() => ({}));
  throw new Problem(response.status, problem.detail ?? `The answer was ${response.status}.`);
}

/** @template T @param {string} path @param {AbortSignal} [signal] @returns {Promise<T>} */
export async function get(path, signal) {
  return (await request(path, {signal})).json();
}

/** @param {string} path @param {object} [body] */
export function post(path, body) {
  return request(path, {method: 'POST', body: body && JSON.stringify(body)});
}

/**
 * Returns a function that fetches one page of a list.
 * @template T
 * @param {string} path
 * @param {Record<string, string>} [filter]
 * @returns {(after: string, limit: number, signal: AbortSignal) => Promise<Page<T>>}
 */
export function pagesOf(path, filter = {}) {
  return async (after, limit, signal) => {
    /** @type {{items?: T[], messages?: T[], next: string}} */
    const page = await get(`${path}?${new URLSearchParams({...filter, after, limit: String(limit)})}`, signal);
    return {items: page.items ?? page.messages ?? [], next: page.next};
  };
}

/** @param {...string} parts */
export function pathOf(...parts) {
  // A browser would resolve these, even when they are percent-encoded, and ask for something else.
  if (parts.some((part) => part === '.' || part === '..')) throw new Problem(400, 'A browser cannot ask for a name that is only dots. Use the admin API.');
  return parts.map(encodeURIComponent).join('/');
}

/** @param {Ref} ref */
export const messagePath = (ref) => pathOf('messages', ref.from, ref.id);

let clockOffset = 0;

/** The time by the node's clock, in milliseconds. */
export const now = () => Date.now() + clockOffset;

/** @param {AbortSignal} [signal] */
export async function getSummary(signal) {
  /** @type {Summary} */
  const summary = await get('summary', signal);
  clockOffset = Date.parse(summary.time) - Date.now();
  return summary;
}

/**
 * Runs refresh now, and from then on every two seconds and after every action, while the tab can be seen.
 * Only the first run's failure is the caller's: later ones leave the page as it was.
 * @param {AbortSignal} signal
 * @param {() => Promise<void>} refresh
 */
export async function poll(signal, refresh) {
  await refresh();
  if (signal.aborted) return;
  let running = false;
  const again = async () => {
    if (running || document.hidden) return;
    running = true;
    try {
      await refresh();
    } catch (error) {
      if (!(error instanceof Problem) && !signal.aborted) throw error;
    } finally {
      running = false;
    }
  };
  const timer = setInterval(again, pollInterval);
  events.addEventListener('changed', again, {signal});
  signal.addEventListener('abort', () => clearInterval(timer));
}
