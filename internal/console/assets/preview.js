// The beginning of a payload, as text or as bytes. Whatever its type, it is never rendered or run.

/** @import {Envelope, Message} from './types.js' */

import {messagePath, request} from './api.js';
import {toast} from './confirm.js';
import {h, update} from './dom.js';
import {bytes, sentence, visible} from './format.js';
import {card, explain, muted} from './widgets.js';

const mostText = 64 * 1024;
const mostHex = 2048;

/** Inflates as far as there is input, and no further than a preview needs. @param {Uint8Array<ArrayBuffer>} data */
async function gunzip(data) {
  const reader = new Blob([data]).stream().pipeThrough(new DecompressionStream('gzip')).getReader(), out = new Uint8Array(mostText);
  let size = 0;
  while (size < mostText) {
    const {value} = await reader.read().catch(() => ({value: undefined}));
    if (!value) break;
    const part = value.subarray(0, mostText - size);
    out.set(part, size);
    size += part.length;
  }
  await reader.cancel().catch(() => {});
  return out.subarray(0, size);
}

/** Returns nothing for what is not text. @param {Uint8Array} data @param {string} contentType */
function decode(data, contentType) {
  try {
    const charset = /charset="?([\w-]+)/i.exec(contentType)?.[1] ?? 'utf-8';
    // A stream may end within a character, as a preview can.
    const text = new TextDecoder(charset, {fatal: true}).decode(data, {stream: true});
    return text.includes('\0') ? undefined : text;
  } catch {
    return undefined;
  }
}

/** Goes by tokens, because parsing would round long numbers and fail on a payload that is cut short. @param {string} json */
function indent(json) {
  let depth = 0;
  const line = () => `\n${'  '.repeat(Math.min(Math.max(depth, 0), 20))}`;
  return json.replace(/"(?:[^"\\]|\\[^])*"?|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    switch (token) {
      case '{': case '[': depth++; return token + line();
      case '}': case ']': depth--; return line() + token;
      case ',': return token + line();
      case ':': return ': ';
      default: return token.startsWith('"') ? token : token.trim();
    }
  });
}

/** Breaks JSON, EDIFACT and X12 into lines. @param {string} text @param {string} contentType */
function format(text, contentType) {
  if (/json/i.test(contentType)) return indent(text);
  if (/^UN[AB]/.test(text)) return text.replace(/\?[^]|'\s*/g, (token) => token.startsWith('?') ? token : '\'\n');
  if (text.startsWith('ISA')) return text.replace(/~\s*/g, '~\n');
  return text;
}

/** @param {Uint8Array} data */
function hexDump(data) {
  return Array.from({length: Math.ceil(Math.min(data.length, mostHex) / 16)}, (_, i) => {
    const row = [...data.subarray(16 * i, 16 * i + 16)];
    const digits = row.map((byte) => byte.toString(16).padStart(2, '0')).join(' ');
    const letters = row.map((byte) => byte >= 32 && byte < 127 ? String.fromCharCode(byte) : '·').join('');
    return `${(16 * i).toString(16).padStart(4, '0')}  ${digits.padEnd(47)}  ${letters}`;
  }).join('\n');
}

/** @param {Message} m */
async function download(m) {
  try {
    const payload = await (await request(`${messagePath(m)}/payload`, {})).blob();
    // Under its own type, a blob of HTML could be opened as a page of this origin.
    const url = URL.createObjectURL(new Blob([payload], {type: 'application/octet-stream'}));
    h('a', {href: url, download: `${m.id.replace(/[^\w-]/g, '_').slice(0, 100)}.bin`}).click();
    setTimeout(() => URL.revokeObjectURL(url), 60000);
  } catch (error) {
    toast(sentence(explain(error)));
  }
}

/** Returns the ways to show a payload, the most readable first. @param {Message} m @param {Envelope} envelope @param {AbortSignal} signal */
async function readViews(m, {size, content_type: contentType = '', content_encoding: encoding}, signal) {
  const response = await request(`${messagePath(m)}/payload`, {signal, headers: {Range: `bytes=0-${mostText - 1}`}});
  const data = new Uint8Array(await response.arrayBuffer()), plain = encoding === 'gzip' ? await gunzip(data) : data;
  const text = decode(plain, contentType), formatted = text && format(text, contentType);
  const cut = (size > data.length || plain !== data && plain.length === mostText) && plain.length;
  return [
    ...formatted && formatted !== text ? [{name: 'Formatted', text: formatted, cut}] : [],
    ...text ? [{name: plain === data ? 'Text' : 'Unzipped', text, cut}] : [],
    {name: 'Bytes', text: hexDump(data), cut: size > mostHex && mostHex},
  ];
}

/** @param {HTMLElement} target @param {Message} m @param {AbortSignal} signal */
export async function showPayload(target, m, signal) {
  /** @param {string} text */
  const say = (text) => update(target, card('Payload', null, h('p', {class: 'remark'}, text)));
  if (!m.envelope) return say('It is no longer kept: it was discarded, or its route’s retention has passed.');
  if (m.envelope.size === 0) return say('It is empty.');
  try {
    const views = await readViews(m, m.envelope, signal);
    /** @param {typeof views[number]} shown */
    const draw = (shown) => update(target, card('Payload', [
      h('div', {class: 'switch'}, views.map((view) => h('button', {class: 'small', 'aria-pressed': String(view === shown), onclick: () => draw(view)}, view.name))),
      h('button', {class: 'small', onclick: () => download(m)}, 'Download'),
    ], h('pre', {tabindex: 0}, visible(shown.text)), shown.cut && h('p', {class: 'remark'}, muted(`These are the first ${bytes(shown.cut)}. Download it to see all.`))));
    draw(views[0]);
  } catch (error) {
    say(sentence(explain(error)));
  }
}
