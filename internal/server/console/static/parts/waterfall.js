// Where the time of calls went.
import {h} from '../lib/dom.js';
import {count, duration, largest, plural, share} from '../lib/format.js';
import {badge} from './layout.js';

const colours = new Map(Object.entries({
  queue: 'amber', memory: 'amber', 'background work': 'amber', stall: 'red', lock: 'red', 'log sync': 'violet', 'index scan': 'blue', read: 'teal',
  forward: 'blue',
}));
const colourOf = span => colours.get(span.Name) ?? 'grey';

const countNames = {
  Keys: ['key', 'keys'], Scanned: ['scanned'], Returned: ['returned'], Skipped: ['skipped by offset'], Written: ['written'],
  IndexWrites: ['index write', 'index writes'], CacheMisses: ['cache miss', 'cache misses'],
};

export const outcome = call => badge(call.Code, call.Code === 'OK' ? 'good' : 'bad');

const stretch = (colour, start, length, whole, title) => h('i', {class: colour, title, style: {left: share(start, whole), width: share(length, whole)}});

// spanBar is a call's time in one line, against the longest of a list. Waits lie within reads, so they are drawn over them.
export const spanBar = (call, longest) => h('div.bar.layered', stretch('slate', 0, call.Duration, longest),
  (call.Spans ?? []).map(span => stretch(colourOf(span), span.Start, span.Duration, longest, `${span.Name}: ${duration(span.Duration)}`)));

// A Date keeps only milliseconds.
const nanosOf = time => BigInt(Math.floor(Date.parse(time) / 1000)) * 1_000_000_000n + BigInt((time.match(/\.(\d+)/)?.[1] ?? '').padEnd(9, '0'));

// waterfall draws calls on one axis.
export function waterfall(unordered, chosenID) {
  const since = (a, b) => Number(nanosOf(a.Start) - nanosOf(b.Start));
  const calls = unordered.toSorted(since).map((call, _, [first]) => ({...call, offset: since(call, first)}));
  const whole = largest(calls, call => call.offset + call.Duration);
  const lane = (style, label, colour, start, length) => h('div.lane', {class: style}, h('div.label', label),
    h('div.track', stretch(colour, start, length, whole)), h('span.amount', duration(length)));
  const counts = call => Object.entries(countNames).filter(([name]) => call.Counts[name])
    .map(([name, [one, many = one]]) => h('span', plural(call.Counts[name], one, many)));
  return h('div.waterfall',
    h('div.lane.axis', h('div'), h('div.times', [0, 0.25, 0.5, 0.75, 1].map(at => h('span', duration(at * whole))))),
    calls.map(call => h('div.call', {class: calls.length > 1 && call.ID === chosenID && 'current'},
      lane('whole', [h('b', call.Method), h('span.muted', call.Target), call.Code !== 'OK' && outcome(call)], 'slate', call.offset, call.Duration),
      (call.Spans ?? []).map(span => lane('span', [span.Name, span.Times > 1 && h('span.muted', `×${count(span.Times)}`)], colourOf(span), call.offset + span.Start, span.Duration)),
      h('div.counts', counts(call)))));
}
