// Rates, from the node's counts at successive polls.

import {svg} from './dom.js';

const kept = 30;
/** After a longer break, in milliseconds, a difference would be no present rate. */
const longestBreak = 15000;

/** @typedef {{total: number, at: number, rates: number[]}} History */

export class Rates {
  /** @type {Map<string, History>} */
  #histories = new Map();

  /** Records a count, and returns the recent rates a second, the latest last. @param {string} name @param {number} total */
  record(name, total) {
    const at = performance.now(), last = this.#histories.get(name);
    if (last && at - last.at < 500) return last.rates;
    // A count that has fallen belongs to a node that was restarted.
    const rates = last && total >= last.total && at - last.at < longestBreak
      ? [...last.rates.slice(1 - kept), (total - last.total) * 1000 / (at - last.at)] : [];
    this.#histories.set(name, {total, at, rates});
    return rates;
  }
}

/** @param {number[]} rates */
export function sparkline(rates) {
  const top = Math.max(1, ...rates), shown = rates.length > 1 ? rates : [rates[0] ?? 0, rates[0] ?? 0];
  const points = shown.map((rate, i) => `${(100 * i / (shown.length - 1)).toFixed(1)},${(23 - 20 * rate / top).toFixed(1)}`).join(' ');
  return svg('svg', {class: rates.some(Boolean) ? 'spark' : 'spark idle', viewBox: '0 0 100 24', preserveAspectRatio: 'none', 'aria-hidden': 'true'},
    svg('polygon', {points: `0,24 ${points} 100,24`}), svg('polyline', {points}));
}
