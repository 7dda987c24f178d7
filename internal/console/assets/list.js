// A table that fills itself page by page, with actions on one row or on those that are ticked.

/** @import {Action} from './actions.js' */
/** @import {Child} from './dom.js' */
/** @import {Page, View} from './types.js' */

import {events} from './api.js';
import {h, replace, update} from './dom.js';
import {count, plural, sentence} from './format.js';
import {explain, muted, notice} from './widgets.js';

const firstRows = 100;
/** The most that one request lists, or acts on. */
const moreRows = 1000;

/**
 * @template T
 * @typedef {{title: string, cell: (item: T) => Child, class?: string}} Column
 */

/**
 * @template T
 * @typedef {object} ListOptions
 * @property {string} noun
 * @property {(after: string, limit: number, signal: AbortSignal) => Promise<Page<T>>} pages
 * @property {Column<T>[]} columns
 * @property {() => Child} whenEmpty
 * @property {Action<T>[]} [actions]
 * @property {(item: T) => string} [name] Names a row to a screen reader.
 * @property {boolean} [inRows] Repeats the actions in each row.
 * @property {{by: (a: T, b: T) => number, whole: string, partial: string}} [order] Only a whole list can be sorted.
 */

/** @template T @param {Column<T>[]} columns @param {T[]} items @param {Column<T>} [lead] @param {Child} [leadTitle] */
export function table(columns, items, lead, leadTitle) {
  const all = lead ? [lead, ...columns] : columns;
  return h('div', {class: 'scrolls'}, h('table', {},
    h('thead', {}, h('tr', {}, all.map((c) => h('th', {scope: 'col', class: c.class}, c === lead ? leadTitle : c.title)))),
    h('tbody', {}, items.map((item) => h('tr', {}, all.map((c) => h('td', {class: c.class}, c.cell(item))))))));
}

/** @template T */
class List {
  bar = h('div', {class: 'bar'});
  body = h('div');
  foot = h('div', {class: 'foot', role: 'status'});
  /** @type {T[]} */
  items = [];
  /** @type {Set<T>} */
  ticked = new Set();
  next = '';
  ended = false;
  loading = new AbortController();

  /** @param {ListOptions<T>} options @param {AbortSignal} signal */
  constructor(options, signal) {
    this.options = options;
    this.signal = signal;
  }

  restart() {
    this.items = [];
    this.ticked.clear();
    this.next = '';
    this.ended = false;
    return this.load(firstRows);
  }

  /** A page may be empty without being the last, so this goes on until it has so many rows. @param {number} rows */
  async load(rows) {
    this.loading.abort();
    const loading = this.loading = new AbortController(), signal = AbortSignal.any([this.signal, loading.signal]);
    replace(this.foot, h('span', {class: 'spinner'}), 'Looking…', h('button', {onclick: () => loading.abort()}, 'Stop'));
    let failure;
    try {
      while (!this.ended && this.items.length < rows) {
        const page = await this.options.pages(this.next, rows - this.items.length, signal);
        signal.throwIfAborted();
        this.items.push(...page.items);
        this.next = page.next;
        this.ended = !page.next;
        if (page.items.length > 0 && !this.ended) this.draw();
      }
    } catch (error) {
      if (!signal.aborted) failure = notice('bad', 'The list could not be read', sentence(explain(error)));
    }
    if (this.loading !== loading || this.signal.aborted) return;
    this.draw();
    const more = () => this.load((Math.floor(this.items.length / moreRows) + 1) * moreRows);
    replace(this.foot, failure, !this.ended && h('button', {onclick: more}, failure ? 'Try again' : signal.aborted ? 'Go on looking' : 'Show more'));
  }

  draw() {
    const {columns, actions = [], inRows, order, whenEmpty, name} = this.options;
    if (this.ended && order) this.items.sort(order.by);
    const hadFocus = [this.bar, this.body].some((part) => part.contains(document.activeElement));
    this.drawBar();
    /** @type {Column<T>} */
    const buttons = {title: '', class: 'controls', cell: (item) => h('div', {class: 'buttons'},
      actions.filter((action) => action.fits(item)).map((action) => h('button', {class: 'small', onclick: () => action.ask([item])}, action.label)))};
    /** @type {Column<T>} */
    const ticks = {title: '', class: 'tick', cell: (item) => this.tick(`Select ${name?.(item)}`, [item])};
    replace(this.body, this.items.length === 0 ? this.ended && whenEmpty()
      : table(inRows ? [...columns, buttons] : columns, this.items, actions.length > 0 ? ticks : undefined, this.tick('Select all', this.items)));
    if (hadFocus) document.querySelector('h1')?.focus({preventScroll: true});
  }

  /** @param {string} label @param {T[]} items */
  tick(label, items) {
    const box = h('input', {type: 'checkbox', 'aria-label': label, checked: items.every((item) => this.ticked.has(item)), onchange: () => {
      for (const item of items) this.ticked[box.checked ? 'add' : 'delete'](item);
      const [all, ...rows] = this.body.querySelectorAll('input');
      rows.forEach((row, i) => row.checked = this.ticked.has(this.items[i]));
      all.checked = this.ticked.size === rows.length;
      all.indeterminate = !all.checked && this.ticked.size > 0;
      this.drawBar();
    }});
    return box;
  }

  drawBar() {
    const {noun, actions = [], order} = this.options, shown = plural(this.items.length, noun);
    const said = this.ticked.size > 0 ? h('strong', {}, `${count(this.ticked.size)} selected`)
      : [h('strong', {}, this.ended ? shown : `First ${shown}`), order && muted(this.ended ? order.whole : order.partial)];
    update(this.bar, this.items.length > 0 && [h('span', {}, said), h('div', {class: 'buttons'}, actions.map((action) => {
      const fitting = [...this.ticked].filter(action.fits);
      return h('button', {class: 'small', disabled: fitting.length === 0, onclick: () => action.ask(fitting)},
        fitting.length > 0 ? `${action.label} ${count(fitting.length)}` : `${action.label} selected`);
    }))]);
  }
}

/** Adds a list to a view. It is read again after every action. @template T @param {View} view @param {ListOptions<T>} options */
export function showList({root, signal}, options) {
  const list = new List(options, signal);
  root.append(h('section', {class: 'card list'}, list.bar, list.body, list.foot));
  events.addEventListener('changed', () => list.restart(), {signal});
  list.restart();
}
