// Numbers, times and foreign text, in words.

import {now} from './api.js';

const counts = new Intl.NumberFormat('en');
const days = new Intl.DateTimeFormat('en', {month: 'short', day: 'numeric'});
const clocks = new Intl.DateTimeFormat('en', {timeStyle: 'medium', hourCycle: 'h23'});

/** @param {number} n */
export const count = (n) => counts.format(n);

/** @param {number} n @param {string} noun */
export const plural = (n, noun) => `${count(n)} ${n === 1 ? noun : noun.replace(/y$/, 'ie') + 's'}`;

/** @param {number} n */
const rounded = (n) => count(n < 10 ? Math.round(n * 10) / 10 : Math.round(n));

/** @param {number|undefined} perSecond */
export const rate = (perSecond) => perSecond === undefined ? '–' : `${rounded(perSecond)}/s`;

/** @param {number} n */
export function bytes(n) {
  const units = ['bytes', 'KiB', 'MiB', 'GiB', 'TiB'];
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), units.length - 1);
  return `${rounded(n / 1024 ** power)} ${units[power]}`;
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))} ms`;
  const seconds = ms / 1000;
  if (seconds < 60) return `${rounded(seconds)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  return seconds < 48 * 3600 ? `${rounded(seconds / 3600)} h` : `${rounded(seconds / 86400)} days`;
}

/** How long ago a time was, to the second. @param {string} at */
export const age = (at) => duration(Math.max(1000, Math.round((now() - Date.parse(at)) / 1000) * 1000));

/** @param {string} earlier @param {string} later */
export const between = (earlier, later) => duration(Date.parse(later) - Date.parse(earlier));

/** @param {string} at */
export const moment = (at) => `${days.format(new Date(at))}, ${clocks.format(new Date(at))}`;

/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {string} text */
export const sentence = (text) => capital(text).replace(/\.?$/, '.');

/** Spells out control characters and those that turn text around, by which one id could pass for another. @param {string} text */
export const visible = (text) => text.replace(/(?![\t\n]|\r\n)[\p{Cc}\p{Bidi_Control}\u200b\ufeff]/gu,
  (character) => `‹U+${character.charCodeAt(0).toString(16).toUpperCase().padStart(4, '0')}›`);
