// The dialog that stands between a click and any change to the node.

/** @import {Child} from './dom.js' */

import {events} from './api.js';
import {h, replace} from './dom.js';
import {count, sentence} from './format.js';
import {explain, notice} from './widgets.js';

const mostListed = 6;
let toastTimer = 0;

/** @param {string} text */
export function toast(text) {
  const box = /** @type {HTMLElement} */ (document.getElementById('toast'));
  replace(box, text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => replace(box), 6000);
}

/** @param {Child[]} lines */
const listOf = (lines) => h('ul', {class: 'subjects'}, lines.slice(0, mostListed).map((line) => h('li', {}, line)),
  lines.length > mostListed && h('li', {class: 'muted'}, `and ${count(lines.length - mostListed)} more`));

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {string} effect What will happen.
 * @property {string} verb
 * @property {boolean} [danger] It cannot be undone.
 * @property {Child[]} [subjects]
 * @property {Child} [fields]
 * @property {(form: FormData) => Promise<{said: string, refused?: Child[]}>} act It must be safe to repeat.
 */

/** Asks, acts, and shows what came of it. @param {Question} question */
export function confirm({title, effect, verb, danger, subjects, fields, act}) {
  const outcome = h('div', {role: 'alert'});
  const cancel = h('button', {type: 'button', autofocus: !fields, onclick: () => dialog.close()}, 'Cancel');
  const go = h('button', {type: 'submit', class: danger ? 'danger' : 'primary'}, verb);
  const form = h('form', {}, h('h2', {id: 'question'}, title), h('p', {}, effect), subjects && listOf(subjects), fields, outcome, h('footer', {}, cancel, go));
  const dialog = h('dialog', {'aria-labelledby': 'question', onclose: () => dialog.remove()}, form);
  form.onsubmit = async (event) => {
    event.preventDefault();
    go.disabled = true;
    try {
      const {said, refused} = await act(new FormData(form));
      if (refused?.length) {
        replace(form, h('h2', {id: 'question'}, said), h('p', {}, `${count(refused.length)} could not be:`), listOf(refused), h('footer', {}, cancel));
        replace(cancel, 'Close');
        cancel.focus();
      } else {
        dialog.close();
        toast(said);
      }
    } catch (error) {
      replace(outcome, notice('bad', 'That did not go through', sentence(explain(error))));
      go.disabled = false;
      if (!dialog.open) toast(`That did not go through. ${sentence(explain(error))}`);
    }
    events.dispatchEvent(new Event('changed'));
  };
  document.body.append(dialog);
  dialog.showModal();
}
