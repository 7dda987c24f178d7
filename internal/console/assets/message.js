// One message: where it is, how it got there, and what it holds.

/** @import {Child} from './dom.js' */
/** @import {Link, Message, Page, View} from './types.js' */

import {discard, replay, retry} from './actions.js';
import {Problem, get, messagePath, poll} from './api.js';
import {h, replace, update} from './dom.js';
import {age, between, bytes, plural, sentence, visible} from './format.js';
import {showPayload} from './preview.js';
import {attempts, timeline} from './trail.js';
import {card, direction, empty, foreign, heading, href, lastReason, messageLink, notice, searchLink, statePill, time} from './widgets.js';

/** Answers the question that brings an operator here. @param {Message} m @param {Link} [link] */
function whereabouts(m, link) {
  const last = m.trail[m.trail.length - 1], why = lastReason(m) && foreign(sentence(lastReason(m)));
  /** @param {string} page @param {string} text */
  const see = (page, text) => h('a', {href: href(page)}, text);
  if (m.state === 'delivered') return notice('good', ['Delivered to ', foreign(m.to), ' by ', foreign(last.node)], `${between(m.trail[0].at, last.at)} after this node stored it.`);
  switch (m.standing) {
    case 'dead': return notice('bad', 'It is a dead letter on this node', [why, ' Mend the cause and retry it, or discard it.']);
    case 'retrying': return notice('warn', `It is being retried, after ${plural(m.failures ?? 0, 'attempt')}`, why);
    case 'parked': return notice('warn', 'It is parked behind a failed message of its group', ['It follows once that one is delivered or discarded. See ', see('held-groups', 'held groups'), '.']);
    case 'waiting': return notice('warn', 'It waits for an earlier number of its group', ['Ask the sender for it, or skip the ', see('gaps', 'gap'), '.']);
  }
  if (last.event === 'discarded') return notice('bad', ['It was discarded on ', foreign(last.node)], why);
  if (m.state === 'failed') return notice('bad', ['It failed on ', foreign(last.node)], [why, last.node !== m.trail[0].node && ' That node keeps the dead letter, so retry it in that node’s console.']);
  if (m.state === 'forwarded') return notice('busy', 'The next hop has it', 'No final outcome has come back yet.');
  const queued = [`It has been queued for ${age(last.at)}`, m.link && [' on the link ', foreign(m.link)]].flat();
  if (link && link.health !== 'up') return notice('warn', queued, [`The link is ${link.health}`, link.health === 'paused' ? '' : foreign(`: ${link.last_error}`), '. See the ', see('', 'overview'), '.']);
  return notice('busy', queued, link?.kind === 'mailbox' && 'Its recipient has yet to pull and acknowledge it.');
}

/** @param {Message} m */
function envelope(m) {
  const e = m.envelope;
  /** @param {string|undefined} text */
  const plain = (text) => text && foreign(text);
  /** @param {string|undefined} text */
  const code = (text) => text && h('span', {class: 'id'}, foreign(text));
  /** @param {string} prefix @param {Record<string, string>} [values] @returns {[string, Child][]} */
  const pairs = (prefix, values = {}) => Object.entries(values).map(([name, value]) => [prefix + name, foreign(value)]);
  /** @type {[string, Child][]} */
  const rows = [
    ['From', searchLink({from: m.from}, m.from)],
    ['To', searchLink({to: m.to}, m.to)],
    ['Came as', e && (e.from !== m.from || e.id !== m.id) && [code(e.id), ' from ', foreign(e.from)]],
    ['Group', m.group && searchLink({from: m.from, to: m.to, group: m.group}, m.group)],
    ['Sequence', m.sequence && `${m.sequence}${e?.last ? ', the last' : ''}`],
    ['Conversation', m.conversation && searchLink({conversation: m.conversation}, m.conversation)],
    ['In reply to', e?.in_reply_to && messageLink({from: m.to, id: e.in_reply_to})],
    ['Reply', m.reply && messageLink({from: m.to, id: m.reply})],
    [`A ${e?.derived} of`, e?.original && searchLink({id: e.original}, e.original)],
    ['Subscription', plain(e?.subscription)],
    ['Type', plain(e?.type)],
    ['Content type', plain(e?.content_type)],
    ['Encoding', plain(e?.content_encoding)],
    ['Size', e && bytes(e.size)],
    ['Idempotent', e && (e.idempotent ? 'Yes' : 'No')],
    ['Expires', e?.expires && time(e.expires)],
    ['Link', plain(m.link)],
    ['Digest', code(m.digest)],
    ['Trace', code(e?.traceparent)],
    ...pairs('Property ', e?.properties), ...pairs('ce-', e?.cloudevent),
  ];
  return card('Envelope', null, h('dl', {}, rows.filter(([, value]) => value).map(([name, value]) => [h('dt', {}, foreign(name)), h('dd', {}, value)])));
}

/** @param {View} view */
export async function message({root, params, signal}) {
  const ref = {from: params.get('from') ?? '', id: params.get('id') ?? ''};
  const top = h('div', {class: 'stack'}), story = h('div', {class: 'stack'}), payload = h('div'), side = h('div');
  replace(root, top, h('div', {class: 'columns'}, h('div', {class: 'stack'}, story, payload), side));
  document.title = `${visible(ref.id)} · Relay`;
  /** @type {boolean|undefined} */
  let kept;
  try {
    await poll(signal, async () => {
      /** @type {Message} */
      const m = await get(messagePath(ref), signal);
      /** @type {Page<Link>|undefined} */
      const links = m.standing === 'queued' ? await get('links', signal) : undefined;
      update(top, heading([h('span', {class: 'id'}, foreign(m.id)), statePill(m)], [direction(m), ' · stored ', time(m.trail[0].at)],
        [retry, replay, discard].filter((action) => action.fits(m)).map((action) =>
          h('button', {class: action === retry ? 'primary' : undefined, 'data-key': action.label, onclick: () => action.ask([m])}, action.label))),
      whereabouts(m, links?.items.find((link) => link.name === m.link)));
      update(story, timeline(m), attempts(m));
      update(side, envelope(m));
      if (kept !== Boolean(m.envelope)) showPayload(payload, m, signal);
      kept = Boolean(m.envelope);
    });
  } catch (error) {
    if (!(error instanceof Problem) || error.status !== 404) throw error;
    replace(root, heading(h('span', {class: 'id'}, foreign(ref.id)), ['From ', foreign(ref.from)]), h('section', {class: 'card'},
      empty('search', 'This node does not know the message', 'It never came here, or it is older than its sender’s duplicate window.',
        h('a', {class: 'button', href: href('messages', {id: ref.id})}, 'Look for the id among all senders'))));
  }
}
