// What waits for an operator: dead letters, held groups and gaps.

/** @import {Action} from './actions.js' */
/** @import {Column} from './list.js' */
/** @import {Gap, Group, HeldGroup, Message, View} from './types.js' */

import {discard, retry, skip} from './actions.js';
import {pagesOf} from './api.js';
import {h} from './dom.js';
import {age, count} from './format.js';
import {showList} from './list.js';
import {direction, empty, foreign, heading, href, lastReason, messageLink, muted, none, pill, searchLink, statePill, time} from './widgets.js';

/** @param {Message} m */
const failedAt = (m) => (m.trail.findLast((event) => event.event === 'failed') ?? m.trail[0]).at;

/** @param {Message} m */
const why = (m) => h('span', {class: 'reason', title: lastReason(m)}, foreign(lastReason(m)));

/** @param {View} view */
export function deadLetters(view) {
  view.root.append(heading('Dead letters', 'Messages that have failed on this node. Each is kept, and holds its group, until you retry or discard it.'));
  showList(view, {
    noun: 'dead letter', pages: pagesOf('dead-letters'), actions: [retry, discard], inRows: true, name: (/** @type {Message} */ m) => m.id,
    order: {by: (a, b) => Date.parse(failedAt(b)) - Date.parse(failedAt(a)), whole: ', the latest first', partial: ', by sender and id'},
    columns: [
      {title: 'Id', cell: messageLink},
      {title: 'From and to', cell: direction},
      {title: 'Reason', cell: why},
      {title: 'Failed', cell: (m) => time(failedAt(m))},
    ],
    whenEmpty: () => empty('done', 'No dead letters', 'Nothing has failed on this node. A message that failed at a later hop is kept there.',
      h('a', {class: 'button', href: href('messages', {state: 'failed'})}, 'Look for failures at any hop')),
  });
}

/** @type {Column<Group>[]} */
const groupColumns = [
  {title: 'Group', class: 'whole', cell: ({from, to, group}) => searchLink({from, to, group}, group)},
  {title: 'From and to', cell: direction},
];

const longestFirst = {
  by: (/** @type {Group} */ a, /** @type {Group} */ b) => Date.parse(a.since) - Date.parse(b.since), whole: ', the longest wait first', partial: ', by sender',
};

/** Turns an action on messages into one on the messages that hold groups. @param {Action<Message>} action @returns {Action<HeldGroup>} */
const onFirst = (action) => ({
  label: action.label, fits: ({first}) => first !== undefined && retry.fits(first), ask: (groups) => action.ask(groups.flatMap(({first}) => first ?? [])),
});

/** @param {View} view */
export function heldGroups(view) {
  view.root.append(heading('Held groups', 'A group waits behind a message that has failed, so that its order holds. Retry or discard that message, and the rest follow.'));
  showList(view, {
    noun: 'held group', pages: pagesOf('held-groups'), actions: [onFirst(retry), onFirst(discard)], inRows: true, name: (g) => g.group, order: longestFirst,
    columns: [
      ...groupColumns,
      {title: 'Held by', cell: ({first}) => first && retry.fits(first) ? [messageLink(first), ' ', statePill(first), muted(why(first))] : muted('An attempt is under way')},
      {title: 'Parked', class: 'number', cell: (g) => count(g.parked)},
      {title: 'Held for', class: 'number', cell: (g) => age(g.since)},
    ],
    whenEmpty: () => empty('done', 'No group is held', 'If messages are late all the same, a link may be down, which holds no single group.',
      h('a', {class: 'button', href: href('')}, 'See the links')),
  });
}

/** @param {Gap} gap */
function missing({missing, first}) {
  const last = (first?.sequence ?? 0) - 1;
  return h('strong', {}, last > missing ? `#${missing} to #${last}` : `#${missing}`);
}

/** @param {View} view */
export function gaps(view) {
  view.root.append(heading('Gaps', 'Numbered groups in which a number has not come. Ask the sender for it, or skip it to let the rest go.'));
  showList(view, {
    noun: 'gap', pages: pagesOf('gaps'), actions: [skip], inRows: true, name: (gap) => gap.group, order: longestFirst,
    columns: [
      ...groupColumns,
      {title: 'Missing', class: 'whole', cell: missing},
      {title: 'Next in line', cell: (gap) => gap.first ? messageLink(gap.first) : none()},
      {title: 'State', cell: (gap) => pill(gap.timed_out ? 'timed out' : 'waiting')},
      {title: 'Waiting', class: 'number', cell: (gap) => count(gap.waiting)},
      {title: 'Open for', class: 'number', cell: (gap) => age(gap.since)},
    ],
    whenEmpty: () => empty('done', 'No gaps', 'No numbered group waits here. Numbers are put in order at the last hop, so for a recipient behind a peer, look in that node’s console.'),
  });
}
