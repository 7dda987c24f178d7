// What an operator can do, each after a confirmation.

/** @import {BulkResult, Gap, Link, Message, Subscription} from './types.js' */

import {Problem, pathOf, post} from './api.js';
import {confirm} from './confirm.js';
import {h} from './dom.js';
import {plural, visible} from './format.js';
import {direction, field, foreign, muted} from './widgets.js';

/**
 * @template T
 * @typedef {{label: string, fits: (item: T) => boolean, ask: (items: T[]) => void}} Action
 */

/** Names one confirmed replay, so that pressing again after a failure replays nothing twice. */
const newKey = () => crypto.getRandomValues(new BigUint64Array(2)).join('-');

/** @param {{label: string, past: string, effect: string, danger?: boolean, fits: (m: Message) => boolean}} kind @returns {Action<Message>} */
function onMessages({label, past, effect, danger, fits}) {
  return {label, fits, ask(messages) {
    const body = {key: newKey(), messages: messages.map(({from, id}) => ({from, id}))};
    confirm({
      title: `${label} ${plural(messages.length, 'message')}?`, effect, danger, verb: label,
      subjects: messages.map((m) => [h('span', {class: 'id'}, foreign(m.id)), direction(m)]),
      async act() {
        /** @type {BulkResult} */
        const result = await (await post(`bulk/${label.toLowerCase()}`, body)).json();
        return {said: `${plural(result.done, 'message')} ${past}`, refused: result.refused.map((r) => foreign(r.detail))};
      },
    });
  }};
}

export const retry = onMessages({
  label: 'Retry', past: 'retried', fits: (m) => m.standing === 'dead' || m.standing === 'retrying',
  effect: 'Each is tried now, and a dead letter starts its retry policy afresh. Once it is delivered, the rest of its group follows in order.',
});

export const discard = onMessages({
  label: 'Discard', past: 'discarded', danger: true,
  fits: (m) => ['dead', 'retrying', 'parked'].includes(m.standing) || m.standing === 'queued' && m.state === 'stored',
  effect: 'Each is deleted for good and never delivered. Its sender sees it as failed, and its group goes on without it.',
});

export const replay = onMessages({
  label: 'Replay', past: 'replayed', fits: (m) => m.standing === 'settled' && m.envelope !== undefined,
  effect: 'The recipient gets each again, as a new message that names the original. Removing duplicates by id will not catch it.',
});

/** @type {Action<Gap>} */
export const skip = {label: 'Skip', fits: () => true, ask(gaps) {
  confirm({
    title: `Skip ${plural(gaps.length, 'gap')}?`, verb: 'Skip', danger: true,
    effect: 'What waits is delivered without the missing numbers. If one of them comes later, it is refused.',
    subjects: gaps.map((gap) => [h('span', {}, foreign(gap.group), muted(` from number ${gap.missing}`)), direction(gap)]),
    async act() {
      const refused = [];
      for (const {from, to, group, missing} of gaps) {
        try {
          await post('gaps/skip', {from, to, group, missing});
        } catch (error) {
          if (!(error instanceof Problem) || error.status !== 409) throw error;
          refused.push(foreign(`${group}: ${error.message}`));
        }
      }
      return {said: `${plural(gaps.length - refused.length, 'gap')} skipped`, refused};
    },
  });
}};

/** @param {boolean} resume @param {string} name @param {string[]} path @param {string} effect */
function pauseOrResume(resume, name, path, effect) {
  const verb = resume ? 'Resume' : 'Pause';
  confirm({title: `${verb} ${visible(name)}?`, verb, effect, async act() {
    await post(pathOf(...path, verb.toLowerCase()));
    return {said: `${verb}d ${visible(name)}`};
  }});
}

/** @param {Link} link */
export const isHalted = (link) => link.health === 'paused' || link.health === 'stopped';

/** @param {Link} link */
export function toggleLink(link) {
  const effect = !isHalted(link) ? 'It moves no more messages until it is resumed, even after a restart. Nothing is lost meanwhile.'
    : link.health === 'stopped' ? `It stopped itself, so mend the cause first: ${visible(link.last_error ?? '')}` : 'It goes on where it left off.';
  pauseOrResume(isHalted(link), link.name, ['links', link.kind, link.name.slice(link.kind.length + 1)], effect);
}

/** @param {Subscription} s */
export function toggleSubscription(s) {
  pauseOrResume(s.paused, s.name, ['subscriptions', s.party, s.name], s.paused ? 'The copies that have waited are delivered.' : 'Copies are still made, and wait until it is resumed.');
}

/** @param {string} to */
export function replayPeriod(to) {
  const key = newKey();
  confirm({
    title: 'Replay a period', verb: 'Replay',
    effect: 'One recipient gets again, in order and as new messages, all that is settled, still retained, and was stored in this period.',
    fields: h('div', {class: 'fields'},
      field('Recipient', h('input', {name: 'to', required: true, value: to})), field('Sender (optional)', h('input', {name: 'from'})),
      field('Since', h('input', {name: 'since', type: 'datetime-local', required: true})), field('Until', h('input', {name: 'until', type: 'datetime-local', required: true}))),
    async act(form) {
      const [since, until] = ['since', 'until'].map((name) => new Date(String(form.get(name))).toISOString());
      /** @type {{replayed: number}} */
      const result = await (await post('replay', {to: form.get('to'), from: form.get('from'), since, until, key})).json();
      return {said: `${plural(result.replayed, 'message')} replayed`};
    },
  });
}
