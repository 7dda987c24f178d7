// A message's trail, as a timeline and as a list of attempts.

/** @import {Message, TrailEvent} from './types.js' */

import {h} from './dom.js';
import {between, capital, plural} from './format.js';
import {table} from './list.js';
import {card, foreign, icon, muted, none, pill, time, toneOf} from './widgets.js';

const meanings = new Map([
  ['stored', 'Safely on disk'], ['forwarded', 'The next hop has it'], ['delivered', 'The recipient has it'],
  ['retried', 'An operator gave it another try'], ['discarded', 'An operator deleted it'], ['sequenced', 'Its turn came'],
  ['parked', 'Behind a failed message of its group'],
]);

/** Splits a list wherever two neighbours do not belong together. @template T @param {T[]} items @param {(a: T, b: T) => boolean} together */
function runs(items, together) {
  /** @type {T[][]} */
  const all = [];
  items.forEach((item, i) => i > 0 && together(items[i - 1], item) ? all[all.length - 1].push(item) : all.push([item]));
  return all;
}

/** @param {TrailEvent} event */
const reason = (event) => event.reason ? [event.code && h('code', {}, foreign(event.code)), ' ', foreign(event.reason)] : meanings.get(event.event);

/** @param {Message} m */
export function timeline(m) {
  const hops = runs(m.trail, (a, b) => a.node === b.node), [first] = m.trail;
  /** @param {TrailEvent[]} alike */
  const step = (alike) => {
    const event = alike[alike.length - 1];
    return h('li', {class: toneOf(event.event)},
      h('div', {}, h('strong', {}, foreign(capital(event.event.replaceAll('-', ' ')))), alike.length > 1 && muted(` ${alike.length} times`), h('p', {}, reason(event))),
      h('div', {class: 'when'}, time(event.at), event !== first && muted(`+${between(first.at, event.at)}`)));
  };
  return card('Trail', muted(plural(hops.length, 'hop')), h('ol', {class: 'trail'}, hops.map((events, i) =>
    h('li', {}, h('h3', {}, icon('node'), foreign(events[0].node), i === 0 && muted('this node')),
      h('ol', {}, runs(events, (a, b) => a.event === b.event).map(step))))));
}

/** Shows nothing for a message that went at its first attempt. @param {Message} m */
export function attempts(m) {
  const tried = m.trail.filter((event) => ['retrying', 'sent', 'failed', 'delivered'].includes(event.event));
  return tried.some((event) => event.event !== 'delivered') && card('Attempts', m.next_attempt && muted(['The next is due ', time(m.next_attempt)]), table([
    {title: 'When', cell: (event) => time(event.at)},
    {title: 'Node', class: 'whole', cell: (event) => foreign(event.node)},
    {title: 'Result', cell: (event) => pill(event.event)},
    {title: 'Reason', cell: (event) => event.reason ? foreign(event.reason) : none()},
  ], tried));
}
