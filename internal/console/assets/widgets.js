// Small parts that many pages use.

/** @import {Child} from './dom.js' */
/** @import {Message, Ref} from './types.js' */

import {h, svg} from './dom.js';
import {capital, moment, visible} from './format.js';

const icons = {
  overview: 'M3 12h4l3-8 4 16 3-8h4',
  search: 'M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14zm5 12 5 5',
  message: 'M3 6h18v13H3zm0 1 9 7 9-7',
  warning: 'M12 4 2.5 20h19zm0 6v4m0 3v.1',
  held: 'M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zm-2 6v6m4-6v6',
  gap: 'M2 8h6v8H2zm14 0h6v8h-6zm-4 4v.1',
  party: 'M9 5a3.5 3.5 0 1 0 0 7 3.5 3.5 0 0 0 0-7zM2 20c1-6 13-6 14 0m0-15c4 1 4 6 0 7m3 4c2 1 2.5 2 3 4',
  subscription: 'M3 12h6c4 0 3-6 7-6h5m-12 6c4 0 3 6 7 6h5M18 3l3 3-3 3m0 6 3 3-3 3',
  log: 'M9 6h12M9 12h12M9 18h12M4 6v.1M4 12v.1M4 18v.1',
  done: 'M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zm-4 9 3 3 5-6',
  clock: 'M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zm0 4v5l3 2',
  node: 'M4 4h16v7H4zm0 9h16v7H4zm4-5.5v.1m0 8.9v.1',
  theme: 'M20 14A8.5 8.5 0 1 1 10 4a7 7 0 0 0 10 10z',
  leave: 'M10 4H4v16h6m5-12 4 4-4 4m-6-4h10',
};

/** @typedef {keyof typeof icons} Icon */
/** @typedef {'good'|'busy'|'warn'|'bad'|'plain'} Tone */

/** @param {Icon} which */
export const icon = (which) => svg('svg', {class: 'icon', viewBox: '0 0 24 24', 'aria-hidden': 'true'}, svg('path', {d: icons[which]}));

export const logo = () => h('img', {class: 'logo', src: 'console/icon.svg', alt: ''});

/** @type {Map<string, Tone>} */
const tones = new Map([
  ['delivered', 'good'], ['up', 'good'], ['active', 'good'],
  ['stored', 'busy'], ['forwarded', 'busy'], ['moving', 'busy'],
  ['retrying', 'warn'], ['parked', 'warn'], ['waiting', 'warn'], ['overdue', 'warn'], ['paused', 'warn'], ['troubled', 'warn'],
  ['failed', 'bad'], ['dead letter', 'bad'], ['down', 'bad'], ['stopped', 'bad'], ['timed out', 'bad'], ['full', 'bad'], ['revoked', 'bad'], ['failing', 'bad'],
]);

/** @param {string} word @returns {Tone} */
export const toneOf = (word) => tones.get(word) ?? 'plain';

/** @param {string} word */
export const pill = (word) => h('span', {class: `pill ${toneOf(word)}`}, capital(word));

/** Shows a message's standing where that says more than its state. @param {Message} m */
export function statePill(m) {
  if (m.standing === 'dead') return pill('dead letter');
  if (m.standing !== 'queued' && m.standing !== 'settled') return pill(m.standing);
  return pill(m.overdue ? 'overdue' : m.state);
}

/** Text that someone else chose. @param {string} text */
export const foreign = (text) => h('bdi', {}, visible(text));

/** @param {Child} text */
export const muted = (text) => h('span', {class: 'muted'}, text);

export const none = () => muted('–');

/** @param {string} at */
export const time = (at) => h('time', {datetime: at, title: at}, moment(at));

/** @param {string} page @param {Record<string, string>} [params] */
export const href = (page, params) => `#/${page}${params ? `?${new URLSearchParams(params)}` : ''}`;

/** @param {Ref} ref */
export const messageLink = ({from, id}) => h('a', {class: 'id', href: href('message', {from, id})}, foreign(id));

/** @param {Record<string, string>} filter @param {string} text */
export const searchLink = (filter, text) => h('a', {href: href('messages', filter)}, foreign(text));

/** @param {{from: string, to: string}} m */
export const direction = (m) => h('span', {class: 'direction'}, foreign(m.from), muted(' → '), foreign(m.to));

/** The latest reason in a trail. @param {Message} m */
export const lastReason = (m) => m.trail.findLast((event) => event.reason)?.reason ?? '';

/** @param {Child} title @param {Child} about @param {...Child} controls */
export const heading = (title, about, ...controls) =>
  h('header', {class: 'heading'}, h('div', {}, h('h1', {tabindex: -1}, title), h('p', {}, about)), h('div', {class: 'buttons'}, ...controls));

/** @param {string} title @param {Child} aside @param {...Child} content */
export const card = (title, aside, ...content) =>
  h('section', {class: 'card', 'aria-label': title}, h('header', {}, h('h2', {}, title), h('div', {class: 'buttons'}, aside)), ...content);

/** @param {Icon} which @param {string} title @param {...Child} advice */
export const empty = (which, title, ...advice) => h('div', {class: 'empty'}, icon(which), h('h2', {}, title), ...advice.map((part) => h('p', {}, part)));

/** @type {Record<Tone, Icon>} */
const toneIcons = {good: 'done', busy: 'clock', warn: 'clock', bad: 'warning', plain: 'search'};

/** @param {Tone} tone @param {Child} title @param {...Child} text */
export const notice = (tone, title, ...text) =>
  h('div', {class: `notice ${tone}`}, icon(toneIcons[tone]),
    h('div', {}, h('strong', {}, title), text.map((part) => part && h('p', {}, part))));

/** @param {unknown} error */
export const explain = (error) => error instanceof Error ? error.message : String(error);

/** @param {string} label @param {HTMLElement} input */
export const field = (label, input) => h('label', {class: 'field'}, h('span', {}, label), input);
