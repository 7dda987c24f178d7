// The entry point: signs in, and shows the page that the URL's fragment names. No URL changes anything on the node.

/** @import {MenuEntry} from './shell.js' */
/** @import {Summary, View} from './types.js' */

import {Problem, events, getSummary, poll} from './api.js';
import {cluster} from './cluster.js';
import {h, replace} from './dom.js';
import {sentence} from './format.js';
import {log} from './log.js';
import {message} from './message.js';
import {overview} from './overview.js';
import {parties} from './parties.js';
import {search} from './search.js';
import {Shell, applyTheme} from './shell.js';
import {signIn} from './sign-in.js';
import {deadLetters, gaps, heldGroups} from './stuck.js';
import {subscriptions} from './subscriptions.js';
import {empty, explain, href} from './widgets.js';

/** @type {(MenuEntry & {show: (view: View) => void|Promise<void>})[]} */
const pages = [
  {path: '', title: 'Overview', icon: 'overview', show: overview},
  {path: 'messages', title: 'Messages', icon: 'message', show: search},
  {section: 'Stuck', path: 'dead-letters', title: 'Dead letters', icon: 'warning', show: deadLetters, badge: (s) => s.dead_letters},
  {path: 'held-groups', title: 'Held groups', icon: 'held', show: heldGroups, badge: (s) => s.held_groups},
  {path: 'gaps', title: 'Gaps', icon: 'gap', show: gaps, badge: (s) => s.gaps},
  {section: 'Node', path: 'parties', title: 'Parties', icon: 'party', show: parties},
  {path: 'subscriptions', title: 'Subscriptions', icon: 'subscription', show: subscriptions},
  {path: 'actions', title: 'Actions', icon: 'log', show: log},
  {path: 'cluster', title: 'Cluster', icon: 'node', show: cluster, offered: (s) => s.half === 'home'},
];

function place() {
  const [, path, query] = /^#?\/?([^?]*)(.*)$/s.exec(location.hash) ?? [];
  const entry = pages.find((page) => page.path === (path === 'message' ? 'messages' : path));
  return {entry, show: path === 'message' ? message : entry?.show, params: new URLSearchParams(query)};
}

/** @param {unknown} error */
const failure = (error) => h('section', {class: 'card'},
  empty('warning', 'This page cannot be shown', sentence(explain(error)), h('button', {onclick: () => location.reload()}, 'Try again')));

/** @param {Shell} shell @param {Summary} summary @param {AbortSignal} signal */
async function showPage(shell, summary, signal) {
  const {entry, show, params} = place(), root = h('div', {class: 'stack'});
  document.title = `${entry?.title ?? 'No such page'} · ${summary.node} · Relay`;
  shell.drawMenu(pages, entry, summary);
  replace(shell.main, root);
  scrollTo(0, 0);
  const cameFrom = document.activeElement;
  try {
    if (show) await show({root, params, signal});
    else replace(root, empty('search', 'There is no such page', h('a', {href: href('')}, 'Go to the overview')));
  } catch (error) {
    replace(root, failure(error));
  }
  // A page can take long to load: an operator who has moved on meanwhile, or is typing, keeps the focus.
  const focused = document.activeElement, moved = focused !== cameFrom && focused !== document.body;
  if (!signal.aborted && !moved && focused?.id !== 'find') shell.focusPage();
}

/** Runs the console until the operator signs out, or the node stops taking the token. @param {HTMLElement} target */
async function run(target) {
  let summary = await getSummary();
  const session = new AbortController(), {signal} = session, shell = new Shell(target, signal);
  const over = new Promise((resolve) => events.addEventListener('unauthenticated', resolve, {signal}));
  let visit = new AbortController();
  const navigate = () => {
    visit.abort();
    visit = new AbortController();
    document.querySelector('dialog')?.close();
    showPage(shell, summary, AbortSignal.any([signal, visit.signal]));
  };
  addEventListener('hashchange', navigate, {signal});
  navigate();
  try {
    await poll(signal, async () => {
      summary = await getSummary(signal);
      shell.drawMenu(pages, place().entry, summary);
    });
    await over;
  } finally {
    session.abort();
    document.querySelector('dialog')?.close();
  }
}

applyTheme();
const app = /** @type {HTMLElement} */ (document.getElementById('app'));
for (;;) {
  try {
    await run(app);
  } catch (error) {
    if (!(error instanceof Problem) || error.status !== 401) {
      replace(app, h('main', {class: 'alone'}, failure(error)));
      break;
    }
  }
  await signIn(app);
}
