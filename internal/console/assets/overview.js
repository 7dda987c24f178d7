// The overview: what comes in, what goes out, and what is stuck.

/** @import {Child} from './dom.js' */
/** @import {Link, Page, Summary, View, WayIn} from './types.js' */

import {isHalted, toggleLink} from './actions.js';
import {get, getSummary, now, poll} from './api.js';
import {h, update} from './dom.js';
import {age, bytes, count, plural, rate, sentence} from './format.js';
import {Rates, sparkline} from './rates.js';
import {foreign, heading, href, logo, muted, none, notice, pill, toneOf} from './widgets.js';

const firstShown = 8;
/** For so many milliseconds a refusal is news. */
const recently = 15 * 60 * 1000;
const kinds = new Map([['as4', 'AS4'], ['kafka', 'Kafka'], ['source', 'Kafka source']]);
const rates = new Rates();

/** @typedef {Link & {rates: number[]}} Out */
/** @typedef {WayIn & {rates: number[], source?: Link}} In */

/** @param {Link} [link] */
const severity = (link) => link ? ['up', 'paused', 'down', 'stopped'].indexOf(link.health) : 0;

/** In whole tens of seconds, so that healthy links do not change places at every poll. @param {Link} link */
const lag = (link) => link.oldest ? Math.max(0, Math.floor((now() - Date.parse(link.oldest)) / 10000)) : 0;

/** @param {Link} link */
const carried = (link) => link.counts.delivered + link.counts.forwarded;

/** @param {Link} a @param {Link} b */
const worstLinkFirst = (a, b) => severity(b) - severity(a) || lag(b) - lag(a) || Number(carried(b) > 0) - Number(carried(a) > 0);

/** @param {WayIn} way */
const refusedLately = (way) => way.last_refused !== undefined && now() - Date.parse(way.last_refused) < recently;

/** @param {In} a @param {In} b */
const worstWayFirst = (a, b) => severity(b.source) - severity(a.source) || Number(refusedLately(b)) - Number(refusedLately(a))
  || Number(b.counts.accepted > 0) - Number(a.counts.accepted > 0);

/** @param {{name: string, kind: string}} named */
const title = ({name, kind}) => h('div', {class: 'title', title: name},
  h('h3', {}, name === `${kind}/*` ? 'Any recipient' : foreign(name.slice(kind.length + 1))), muted(kinds.get(kind) ?? kind));

/** @param {Link} link */
function toggle(link) {
  const verb = isHalted(link) ? 'Resume' : 'Pause';
  return h('button', {class: 'small', 'data-key': `toggle ${link.name}`, 'aria-label': `${verb} ${link.name}`, onclick: () => toggleLink(link)}, verb);
}

/** @param {Link} link */
function trouble(link) {
  if (link.health === 'up' || link.health === 'paused') return link.last_error && h('p', {class: 'error past', title: link.last_error}, 'Last error: ', foreign(link.last_error));
  return h('p', {class: 'error'}, link.since && h('strong', {}, `For ${age(link.since)}: `), foreign(link.last_error ?? ''));
}

/** @param {string} label @param {Child} value */
const figure = (label, value) => h('div', {class: 'figure'}, h('span', {}, label), h('b', {}, value));

/** @param {Out} link */
function linkCard(link) {
  return h('li', {class: `${toneOf(link.health)}${link.rates.at(-1) ? ' flowing' : ''}`, 'data-key': link.name}, h('div', {class: 'box'},
    h('div', {class: 'out'}, title(link), h('div', {}, pill(link.health)), sparkline(link.rates), figure('Rate', rate(link.rates.at(-1))),
      figure('Backlog', count(link.backlog)), figure('Oldest', link.oldest ? age(link.oldest) : none()), toggle(link)),
    trouble(link)));
}

/** @param {In} way */
function wayCard(way) {
  const {source} = way;
  return h('li', {class: `${toneOf(source?.health ?? 'up')}${way.rates.at(-1) ? ' flowing' : ''}`, 'data-key': way.name}, h('div', {class: 'box'},
    h('div', {class: 'in'}, title(way), sparkline(way.rates), figure('Rate', rate(way.rates.at(-1)))),
    source && [h('div', {class: 'source'}, pill(source.health), toggle(source)), trouble(source)],
    way.last_refused && h('p', {class: refusedLately(way) ? 'error warn' : 'error past', title: way.last_error},
      h('strong', {}, `Refused ${age(way.last_refused)} ago: `), foreign(way.last_error ?? ''))));
}

/** @param {{rates: number[]}[]} all */
const totalRate = (all) => all.length > 0 && all.every((one) => one.rates.length === 0) ? undefined : all.reduce((sum, one) => sum + (one.rates.at(-1) ?? 0), 0);

/** @param {Summary} summary @param {In[]} ways @param {Out[]} links */
function tiles(summary, ways, links) {
  /** @param {string} label @param {string} value @param {string} about */
  const content = (label, value, about) => [h('span', {}, label), h('b', {}, value), h('small', {}, about)];
  /** @param {string} page @param {string} label @param {number} n @param {string} tone @param {string} about @param {boolean} [partial] */
  const stuck = (page, label, n, tone, about, partial) =>
    h('a', {class: `tile ${n > 0 ? tone : ''}`, href: href(page)}, content(label, count(n) + (partial ? '+' : ''), n > 0 || partial ? about : 'all clear'));
  const oldest = links.flatMap((link) => link.oldest ?? []).sort((a, b) => Date.parse(a) - Date.parse(b))[0];
  return h('div', {class: 'tiles'},
    h('div', {class: 'tile'}, content('Coming in', rate(totalRate(ways)), 'messages accepted')),
    h('div', {class: 'tile'}, content('Going out', rate(totalRate(links)), 'delivered or forwarded')),
    h('div', {class: 'tile'}, content('Backlog', count(links.reduce((sum, link) => sum + link.backlog, 0)), oldest ? `the oldest for ${age(oldest)}` : 'nothing is queued')),
    stuck('dead-letters', 'Dead letters', summary.dead_letters, 'bad', 'to retry or discard'),
    stuck('held-groups', 'Held groups', summary.held_groups, 'warn', 'behind a failure', summary.partial),
    stuck('gaps', 'Gaps', summary.gaps, 'warn', 'a number is missing', summary.partial));
}

/** @param {Link[]} links */
function verdict(links) {
  const unwell = links.filter((link) => link.health !== 'up').length;
  return unwell === 0 ? 'Every link is up.' : `${count(unwell)} of ${plural(links.length, 'link')} ${unwell === 1 ? 'is' : 'are'} not moving messages. The worst comes first.`;
}

/** @param {View} view */
export function overview({root, params, signal}) {
  /** @template T @param {string} side @param {string} label @param {T[]} all @param {(one: T) => HTMLElement} draw @param {string} otherwise */
  const column = (side, label, all, draw, otherwise) => {
    const shown = params.has('all') ? all : all.slice(0, firstShown);
    return h('section', {class: side}, h('h2', {}, label), h('ul', {}, shown.map(draw),
      shown.length < all.length && h('li', {}, h('a', {class: 'box vacant', href: href('', {all: ''})}, `Show all ${count(all.length)}`)),
      all.length === 0 && h('li', {}, h('p', {class: 'box vacant'}, otherwise))));
  };
  return poll(signal, async () => {
    /** @type {[Summary, Page<Link>, Page<WayIn>]} */
    const [summary, {items: all}, {items: waysIn}] = await Promise.all([getSummary(signal), get('links', signal), get('ways-in', signal)]);
    const links = all.filter((link) => link.kind !== 'source').sort(worstLinkFirst)
      .map((link) => ({...link, rates: rates.record(`out ${link.name}`, carried(link))}));
    const ways = waysIn.map((way) => ({
      ...way, rates: rates.record(`in ${way.name}`, way.counts.accepted), source: way.kind === 'source' ? all.find((link) => link.name === way.name) : undefined,
    })).sort(worstWayFirst);
    const lapsed = (summary.invalid_certificates ?? []).filter((one) => !one.replaced);
    update(root, heading('Overview', verdict(all)),
      h('div', {}, summary.problem && notice('bad', 'This node accepts no messages', sentence(summary.problem))),
      h('div', {}, lapsed.length > 0 && notice('bad', 'A certificate cannot be used', ...lapsed.map((one) => `${one.setting} ${one.fault}.`))),
      h('div', {}, summary.failing > 0 && notice('warn', `${plural(summary.failing, 'message')} ${summary.failing === 1 ? 'keeps' : 'keep'} failing`,
        ...summary.most_tried.slice(0, 3).map((one) => foreign(`${one.id} from ${one.from}, ${one.error}`)))),
      tiles(summary, ways, links),
      h('div', {class: 'flow'},
        column('ways', 'Ways in', ways, wayCard, 'Nothing has come in since this node started. Post a message to /v1/to/{recipient} on the partner listener, and its sender appears here.'),
        h('div', {class: 'hub'}, h('div', {class: 'box'}, logo(), h('strong', {}, summary.node), muted(summary.headroom > 0 ? `${bytes(summary.headroom)} free` : 'disk full'))),
        column('links', 'Links', links, linkCard, 'Add a route to the configuration.')));
  });
}
