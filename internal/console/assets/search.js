// The search for messages.

/** @import {Message, View} from './types.js' */

import {discard, replay, replayPeriod, retry} from './actions.js';
import {now, pagesOf} from './api.js';
import {h} from './dom.js';
import {capital} from './format.js';
import {showList} from './list.js';
import {direction, empty, field, foreign, heading, href, messageLink, muted, none, notice, statePill, time} from './widgets.js';

const parameters = ['id', 'party', 'from', 'to', 'group', 'conversation', 'state', 'standing', 'since', 'until'];

/** A time as a datetime-local input takes it. @param {string} [at] */
function local(at) {
  const date = new Date(at ?? '');
  return isNaN(date.getTime()) ? '' : new Date(date.getTime() - date.getTimezoneOffset() * 60000).toISOString().slice(0, 16);
}

/** Goes to a search, or runs it again. @param {Record<string, string>} filter */
export function searchFor(filter) {
  const before = location.hash;
  location.hash = href('messages', filter);
  if (location.hash === before) dispatchEvent(new Event('hashchange'));
}

/** @param {Record<string, string>} filter */
function searchForm(filter) {
  /** @param {string} name @param {string} label @param {string} [placeholder] */
  const text = (name, label, placeholder) => field(label, h('input', {name, value: filter[name], placeholder, spellcheck: 'false'}));
  /** @param {string} name @param {string} label */
  const when = (name, label) => field(label, h('input', {name, type: 'datetime-local', value: local(filter[name])}));
  /** @param {string} name @param {string} label @param {string[]} options */
  const choice = (name, label, options) => field(label, h('select', {name}, h('option', {value: ''}, 'Any'),
    options.map((value) => h('option', {value, selected: value === filter[name]}, capital(value)))));
  const form = h('form', {class: 'card fields filter', role: 'search'},
    text('id', 'Id', 'invoice-47*'), text('party', 'Party', 'Sender or recipient'), text('from', 'From'), text('to', 'To'), text('group', 'Group'), text('conversation', 'Conversation'),
    choice('state', 'State', ['stored', 'forwarded', 'delivered', 'failed', 'overdue']),
    choice('standing', 'On this node', ['queued', 'waiting', 'retrying', 'parked', 'dead', 'settled']),
    when('since', 'Stored since'), when('until', 'Stored until'),
    h('div', {class: 'buttons'}, h('a', {class: 'button', href: href('messages')}, 'Clear'), h('button', {class: 'primary'}, 'Search')));
  form.onsubmit = (event) => {
    event.preventDefault();
    const given = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]).filter(([, value]) => value)
      .map(([name, value]) => [name, name === 'since' || name === 'until' ? new Date(value).toISOString() : value]);
    searchFor(given.length > 0 ? Object.fromEntries(given) : {id: '*'});
  };
  return form;
}

function suggestions() {
  /** @param {string} label @param {Record<string, string>} filter */
  const offer = (label, filter) => h('a', {class: 'button', href: href('messages', filter)}, label);
  return h('section', {class: 'card'}, empty('search', 'Find a message', 'Type its id, or a part of it. Or start from one of these:',
    h('span', {class: 'buttons'}, offer('The last 15 minutes', {since: new Date(now() - 15 * 60000).toISOString()}),
      offer('Failed', {state: 'failed'}), offer('Retrying', {standing: 'retrying'}), offer('Overdue', {state: 'overdue'}))));
}

/** @param {View} view */
export function search(view) {
  const {root, params} = view, filter = Object.fromEntries([...params].filter(([name]) => parameters.includes(name)));
  root.append(heading('Messages', 'Every message whose id this node still remembers.', h('button', {onclick: () => replayPeriod(filter.to ?? '')}, 'Replay a period…')), searchForm(filter));
  if (Object.keys(filter).length === 0) return root.append(suggestions());
  if (params.has('widened')) root.append(notice('plain', ['No message has exactly the id ', foreign(params.get('widened') ?? ''), ', so this looks for ids that contain it.']));
  showList(view, {
    noun: 'message', pages: pagesOf('messages', filter), actions: [retry, discard, replay], name: (/** @type {Message} */ m) => m.id,
    order: {by: (a, b) => Date.parse(b.trail[0].at) - Date.parse(a.trail[0].at), whole: ', the latest first', partial: ', by sender and id. Narrow the search to see the latest first.'},
    columns: [
      {title: 'Id', cell: messageLink},
      {title: 'State', cell: statePill},
      {title: 'From and to', cell: direction},
      {title: 'Group', cell: (m) => m.group ? [foreign(m.group), m.sequence && muted(` #${m.sequence}`)] : none()},
      {title: 'Conversation', cell: (m) => m.conversation ? foreign(m.conversation) : none()},
      {title: 'Stored', cell: (m) => time(m.trail[0].at)},
    ],
    whenEmpty() {
      if (filter.id && !filter.id.includes('*')) return void location.replace(href('messages', {...filter, id: `*${filter.id}*`, widened: filter.id}));
      return empty('search', 'No message fits', 'Names must match exactly, so try fewer fields. If it never got this far, look at the hop before, or for a refusal among the overview’s ways in. An id is forgotten after its sender’s duplicate window.');
    },
  });
}
