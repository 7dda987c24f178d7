// The subscriptions of all parties.

/** @import {Subscription, View} from './types.js' */

import {toggleSubscription} from './actions.js';
import {pagesOf} from './api.js';
import {h} from './dom.js';
import {count} from './format.js';
import {showList} from './list.js';
import {empty, foreign, heading, muted, pill} from './widgets.js';

/** @param {Subscription} s */
function consumer({consumer: {mailbox, webhook, kafka}, consumers}) {
  const error = consumers.find((one) => one.health !== 'up')?.last_error;
  return [muted(webhook ? 'webhook ' : kafka ? 'Kafka ' : 'mailbox '), foreign(webhook?.url ?? kafka?.topic ?? mailbox ?? ''), error && h('p', {class: 'error'}, foreign(error))];
}

/** @param {Subscription} s */
function missed(s) {
  const total = s.filter_failures.count + s.over_quota.count;
  return total === 0 ? '0' : h('strong', {class: 'alarm', title: `${count(s.filter_failures.count)} on which the filter failed, ${count(s.over_quota.count)} over quota`}, count(total));
}

/** @param {View} view */
export function subscriptions(view) {
  view.root.append(heading('Subscriptions', 'Each copies the messages of a recipient that pass its filter. The original still follows its route.'));
  showList(view, {
    noun: 'subscription', pages: pagesOf('subscriptions'),
    columns: [
      {title: 'Name', class: 'whole', cell: (/** @type {Subscription} */ s) => [h('strong', {}, foreign(s.name)), h('div', {class: 'muted'}, foreign(s.party), `, version ${s.version}`)]},
      {title: 'State', cell: (s) => [pill(s.state), s.reason && h('p', {class: 'error'}, foreign(s.reason))]},
      {title: 'Selects', cell: (s) => [muted('to '), foreign(s.recipient), s.filter && h('div', {}, h('code', {}, foreign(s.filter)))]},
      {title: 'Consumer', cell: consumer},
      {title: 'Copied', class: 'number', cell: (s) => count(s.copied)},
      {title: 'Backlog', class: 'number', cell: (s) => count(s.backlog)},
      {title: 'Missed', class: 'number', cell: missed},
      {title: '', class: 'controls', cell: (s) => s.state !== 'deleted' && h('button', {class: 'small', onclick: () => toggleSubscription(s)}, s.paused ? 'Resume' : 'Pause')},
    ],
    whenEmpty: () => empty('subscription', 'No subscriptions yet', 'A party makes its own, on the partner listener:',
      h('code', {}, 'PUT /v1/subscriptions/audit {"recipient":"orders","consumer":{"mailbox":"audit"}}')),
  });
}
