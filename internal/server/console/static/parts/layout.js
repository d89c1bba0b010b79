import {h} from '../lib/dom.js';
import {count, share} from '../lib/format.js';

export const heading = (title, subtitle, ...controls) =>
  h('header.heading', h('div.titles', h('h1', title), subtitle && h('p.muted', subtitle)), h('div.controls', controls));

export const card = (title, aside, ...content) =>
  h('section.card', title && h('header', h('h2', title), aside && h('div.aside', aside)), content);

export const padded = (...content) => h('div.padded', content);

// figures shows [label, value, note] in a row of tiles.
export const figures = (...tiles) =>
  h('dl.figures', tiles.map(([label, value, note]) => h('div', h('dt', label), h('dd', value), note && h('dd.note', note))));

// facts shows [label, value] one below the other.
export const facts = (...pairs) => h('dl.facts', pairs.filter(Boolean).map(([label, value]) => h('div', h('dt', label), h('dd', value))));

// A tone is good, warn or bad.
export const badge = (text, tone) => h('span.badge', {class: tone}, text);

// bar shows [amount, colour, label] side by side, as parts of a whole.
export const bar = (whole, ...parts) =>
  h('div.bar', parts.map(([amount, colour, label]) => amount > 0 && h('i', {class: colour, title: label, style: {width: share(amount, whole)}})));

export const swatch = (colour, ...label) => h('span.swatch', h('i', {class: colour}), label);

// tabs shows [label, href, isCurrent].
export const tabs = (label, ...links) =>
  h('nav.segmented', {'aria-label': label}, links.map(([text, href, isCurrent]) => h('a', {href, 'aria-current': isCurrent && 'true'}, text)));

// inPortions adds a long list to a container a portion at a time, and returns the control that asks for more.
export function inPortions(container, items, render, portion = 100) {
  let shown = 0;
  const extend = event => {
    event?.preventDefault();
    container.append(...items.slice(shown, shown + portion).map((item, i) => render(item, shown + i)));
    shown += portion;
    link.textContent = `Show more (${count(items.length - shown)} left)`;
    control.hidden = shown >= items.length;
  };
  const link = h('a', {href: location.hash, onclick: extend}); // a button would be disabled in a read-only form
  const control = h('div.more', link);
  extend();
  return control;
}

// table takes columns as [heading, cell(item), class]. One that is redrawn often shows all items in one portion.
export function table(items, columns, isCurrent, portion) {
  const body = h('tbody');
  const more = inPortions(body, items, item =>
    h('tr', {class: isCurrent?.(item) && 'current'}, columns.map(([, cell, style]) => h('td', {class: style}, cell(item)))), portion);
  const head = h('thead', h('tr', columns.map(([title, , style]) => h('th', {class: style, scope: 'col'}, title))));
  return [h('div.scroll', h('table', head, body)), more];
}

const earlierPages = new Map(); // by the URL of the page that follows

// pager links to the pages around this one. Cursors lead only forward, so it remembers the way back.
export function pager(summary, {first, next}) {
  if (next) earlierPages.set(next, location.hash);
  const previous = first && earlierPages.get(location.hash);
  const link = (id, text, href) => href ? h('a.button', {id, href}, text) : h('button', {disabled: true}, text);
  return h('footer.pager', h('span.muted', summary),
    (first || next) && h('div.controls', link('first', 'First', first), link('previous', 'Previous', previous), link('next', 'Next', next)));
}
