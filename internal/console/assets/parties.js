// The parties, with their rights and terms.

/** @import {Party, Terms, View} from './types.js' */

import {pagesOf} from './api.js';
import {h} from './dom.js';
import {bytes, duration, plural} from './format.js';
import {showList} from './list.js';
import {empty, foreign, heading, muted, none, searchLink} from './widgets.js';

/** @param {string[]} list */
const patterns = (list) => list.length > 0 ? h('span', {class: 'chips'}, list.map((pattern) => h('code', {}, foreign(pattern)))) : none();

/** @param {Party} party */
function credentials({credentials: {tokens, certificates, subjects}}) {
  const held = [tokens && plural(tokens, 'token'), certificates && plural(certificates, 'certificate'), subjects && plural(subjects, 'subject')];
  return held.filter(Boolean).join(', ') || muted('None');
}

/** Draws a line for each override, and one for the party's own terms. @param {(terms: Terms) => import('./dom.js').Child} draw */
const eachTerms = (draw) => (/** @type {Party} */ party) => party.terms.map((terms) => h('div', {class: 'line'}, draw(terms)));

/** @param {Terms} terms */
const quota = ({usage, quota}) => quota === 0 ? muted('No limit')
  : [h('progress', {value: usage, max: quota, class: usage > 0.8 * quota ? 'bad' : undefined, 'aria-label': 'Quota used'}), bytes(usage), muted(` of ${bytes(quota)}`)];

/** @param {View} view */
export function parties(view) {
  view.root.append(heading('Parties', 'Who may send and read what. They come from the configuration, and their secrets are never shown.'));
  showList(view, {
    noun: 'party', pages: pagesOf('parties'),
    columns: [
      {title: 'Party', class: 'whole', cell: (/** @type {Party} */ party) => [searchLink({party: party.name}, party.name), h('div', {class: 'muted'}, credentials(party))]},
      {title: 'May send to', cell: (party) => patterns(party.may_send_to)},
      {title: 'Also reads', cell: (party) => patterns(party.may_read)},
      {title: 'Reached by', class: 'whole', cell: (party) => party.link ? foreign(party.link) : muted('No route')},
      {title: 'Terms for', cell: eachTerms((terms) => terms.to === '*' ? muted('Anyone') : patterns([terms.to]))},
      {title: 'Idempotent', cell: eachTerms((terms) => ({true: 'Always', false: 'Never'})[terms.idempotent] ?? 'Per message')},
      {title: 'Window', cell: eachTerms((terms) => duration(terms.duplicate_window * 1000))},
      {title: 'Quota', cell: eachTerms(quota)},
    ],
    whenEmpty: () => empty('party', 'No parties yet', 'Without parties or peers a node is open, and listens only on loopback. To let a partner in, add one to the configuration:',
      h('code', {}, 'parties: {acme: {token: "${ACME_TOKEN}", may_send_to: [erp]}}')),
  });
}
