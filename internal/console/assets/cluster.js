// The members of a cluster, and the recipients' homes.

/** @import {ClusterMember, ClusterStatus, Home, View} from './types.js' */

import {get, poll} from './api.js';
import {h, update} from './dom.js';
import {count, sentence} from './format.js';
import {table} from './list.js';
import {card, empty, foreign, heading, muted, none, pill} from './widgets.js';

const reasons = {hash: 'The hash of its name', setting: 'A setting', move: 'A move'};

/** @param {string} title @param {(member: ClusterMember) => number} of */
const figure = (title, of) => ({title, class: 'number', cell: (/** @type {ClusterMember} */ m) => m.answers ? count(of(m)) : none()});

/** @param {ClusterStatus} status */
const members = (status) => card('Members', muted('Lag counts Kafka\'s records, the ends of transactions included.'), table([
  {title: 'Member', class: 'whole', cell: (m) => [foreign(m.name), m.name === status.self && muted(' (this one)'), h('div', {class: 'muted'}, m.founder ? 'Founder' : 'Added later')]},
  {title: 'Health', cell: (m) => [pill(!m.answers ? 'down' : m.problem ? 'troubled' : 'up'), m.problem && h('div', {class: 'muted'}, foreign(sentence(m.problem)))]},
  figure('Not yet in Kafka', (m) => m.unforwarded),
  figure('Lag', (m) => m.lag),
  figure('Backlog', (m) => m.backlog),
  figure('Dead letters', (m) => m.dead_letters),
], status.members));

/** @param {Home} home */
const moving = (home) => home.moving_to
  ? [pill('moving'), ' to ', foreign(home.moving_to), home.waiting_for && h('div', {class: 'muted'}, foreign(sentence(home.waiting_for)))]
  : reasons[home.reason];

/** @param {ClusterStatus} status */
const homes = (status) => card('Homes', h('code', {}, 'relay cluster move RECIPIENT MEMBER'), status.homes.length > 0
  ? table([
    {title: 'Recipient', cell: (home) => foreign(home.recipient)},
    {title: 'Home', class: 'whole', cell: (home) => foreign(home.member)},
    {title: 'Given by', cell: moving},
  ], status.homes)
  : empty('node', 'No recipient is named yet', 'Every name has a home all the same. To see one:', h('code', {}, 'relay cluster status RECIPIENT')));

/** @param {View} view */
export async function cluster({root, signal}) {
  const body = h('div', {class: 'stack'});
  root.append(heading('Cluster', 'Every member accepts for any recipient. The other pages show this member\'s home, which delivers to its share of them.',
    h('a', {href: 'front/'}, 'See what this member accepts')), body);
  await poll(signal, async () => {
    /** @type {ClusterStatus} */
    const status = await get('cluster', signal);
    update(body, members(status), homes(status));
  });
}
