// The record of what operators have done.

/** @import {LoggedAction, View} from './types.js' */

import {pagesOf} from './api.js';
import {h} from './dom.js';
import {capital} from './format.js';
import {showList} from './list.js';
import {direction, empty, foreign, heading, messageLink, none, time} from './widgets.js';

/** @param {LoggedAction} action */
function subject({link, subscription, from, id, group}) {
  if (from && id) return messageLink({from, id});
  const name = link ?? subscription ?? group;
  return name ? foreign(name) : none();
}

/** @param {View} view */
export function log(view) {
  view.root.append(heading('Actions', 'What operators have done on this node, the latest first.'));
  showList(view, {
    noun: 'action', pages: pagesOf('actions'),
    columns: [
      {title: 'When', cell: (/** @type {LoggedAction} */ a) => time(a.at)},
      {title: 'Action', class: 'whole', cell: (a) => h('strong', {}, capital(a.action.replaceAll('-', ' ')))},
      {title: 'On', cell: subject},
      {title: 'From and to', cell: ({from, to}) => from || to ? direction({from: from ?? '*', to: to ?? '*'}) : none()},
      {title: 'Detail', cell: (a) => a.detail ? foreign(a.detail) : none()},
      {title: 'By', class: 'whole', cell: (a) => foreign(a.actor)},
    ],
    whenEmpty: () => empty('log', 'Nothing has been done yet', 'Every retry, discard, replay, skip and pause is recorded here, whether it came from the console or the admin API.'),
  });
}
