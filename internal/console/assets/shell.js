// What stands around every page: the menu, the search box, and word of a lost connection.

/** @import {Summary} from './types.js' */
/** @import {Icon} from './widgets.js' */

import {events, token} from './api.js';
import {h, replace, update} from './dom.js';
import {count} from './format.js';
import {searchFor} from './search.js';
import {href, icon, logo} from './widgets.js';

const themeKey = 'relay-theme';

/** @typedef {{path: string, title: string, icon: Icon, section?: string, badge?: (summary: Summary) => number, offered?: (summary: Summary) => boolean}} MenuEntry */

/** Without a choice, the system's holds. */
export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(themeKey) ?? '';
}

function toggleTheme() {
  const system = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light';
  if ((localStorage.getItem(themeKey) ?? system) === system) localStorage.setItem(themeKey, system === 'dark' ? 'light' : 'dark');
  else localStorage.removeItem(themeKey);
  applyTheme();
}

/** @param {AbortSignal} signal */
function finder(signal) {
  const input = h('input', {id: 'find', type: 'search', placeholder: 'Find a message by its id', 'aria-label': 'Find a message by its id', spellcheck: 'false', autocomplete: 'off'});
  document.addEventListener('keydown', (event) => {
    const typing = event.target instanceof Element && event.target.closest('input:not([type=checkbox]), select, dialog');
    if (event.key !== '/' || typing || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    input.focus();
  }, {signal});
  return h('form', {class: 'finder', role: 'search', onsubmit: (event) => {
    event.preventDefault();
    if (input.value.trim()) searchFor({id: input.value.trim()});
    input.value = '';
    input.blur();
  }}, icon('search'), input, h('kbd', {}, '/'));
}

/** @param {AbortSignal} signal */
function connection(signal) {
  const status = h('span', {role: 'status'});
  const live = () => update(status, h('span', {class: 'pill good'}, 'Connected'));
  events.addEventListener('reachable', live, {signal});
  events.addEventListener('unreachable', () => update(status, h('span', {class: 'pill bad'}, 'The node does not answer. What you see may be old.')), {signal});
  live();
  return status;
}

export class Shell {
  main = h('main');
  #menu = h('nav', {'aria-label': 'Pages'});
  #node = h('span');

  /** @param {HTMLElement} target @param {AbortSignal} signal */
  constructor(target, signal) {
    replace(target, h('div', {class: 'shell'},
      h('button', {class: 'skip', onclick: () => this.focusPage()}, 'Skip to the page'),
      h('aside', {}, h('a', {class: 'brand', href: href('')}, logo(), h('div', {}, h('strong', {}, 'Relay'), this.#node)), this.#menu,
        h('footer', {}, h('button', {onclick: toggleTheme}, icon('theme'), 'Light or dark'),
          token.get() && h('button', {onclick: () => events.dispatchEvent(new Event('unauthenticated'))}, icon('leave'), 'Sign out'))),
      h('div', {class: 'content'}, h('header', {class: 'top'}, finder(signal), connection(signal)), this.main)));
  }

  focusPage() {
    this.main.querySelector('h1')?.focus({preventScroll: true});
  }

  /** @param {MenuEntry[]} entries @param {MenuEntry|undefined} current @param {Summary} summary */
  drawMenu(entries, current, summary) {
    update(this.#node, summary.node, summary.half && `, ${summary.half}`);
    update(this.#menu, entries.filter((entry) => entry.offered?.(summary) ?? true).map((entry) => {
      const n = entry.badge?.(summary);
      return [entry.section && h('h2', {}, entry.section), h('a', {href: href(entry.path), 'aria-current': entry === current && 'page'},
        icon(entry.icon), entry.title, n && h('span', {class: `badge ${entry.icon === 'warning' ? 'bad' : 'warn'}`}, count(n)))];
    }), summary.half === 'front' && h('a', {href: '../#/cluster'}, icon('node'), 'Cluster'));
  }
}
