// The form that asks for the admin token.

import {Problem, getSummary, token} from './api.js';
import {h, replace} from './dom.js';
import {sentence} from './format.js';
import {explain, field, logo} from './widgets.js';

/** Resolves once the node has taken a token. @param {HTMLElement} target @returns {Promise<void>} */
export function signIn(target) {
  token.forget();
  document.title = 'Sign in · Relay';
  const input = h('input', {type: 'password', name: 'token', required: true, pattern: '\\s*[!-~]+\\s*', autocomplete: 'current-password'});
  const complaint = h('p', {class: 'alarm', role: 'alert'});
  const form = h('form', {class: 'card sign-in'}, logo(), h('h1', {}, 'Sign in to Relay'),
    h('p', {class: 'muted'}, 'Use ', h('code', {}, 'admin.token'), ' from this node’s configuration. It is kept until you close this tab.'),
    field('Admin token', input), complaint, h('button', {class: 'primary'}, 'Sign in'));
  replace(target, h('main', {class: 'alone'}, form));
  input.focus();
  return new Promise((resolve) => form.onsubmit = async (event) => {
    event.preventDefault();
    token.set(input.value.trim());
    try {
      await getSummary();
      resolve();
    } catch (error) {
      token.forget();
      replace(complaint, error instanceof Problem && error.status === 401 ? 'This node does not know that token.' : sentence(explain(error)));
      input.select();
    }
  });
}
