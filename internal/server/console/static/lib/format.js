const grouped = new Intl.NumberFormat('en');
const short = new Intl.NumberFormat('en', {notation: 'compact', maximumSignificantDigits: 3});
const threeDigits = new Intl.NumberFormat('en', {maximumSignificantDigits: 3});

export const count = n => grouped.format(n);
export const compact = n => short.format(n);
export const plural = (n, one, many = `${one}s`) => `${count(n)} ${Number(n) === 1 ? one : many}`;
export const sum = (items, measure = item => item) => items.reduce((total, item) => total + measure(item), 0);
export const largest = (items, measure = item => item) => items.reduce((most, item) => Math.max(most, measure(item)), 0);

function scaled(n, step, units) {
  let unit = 0;
  for (; n >= 999.5 && unit < units.length - 1; unit++) n /= step;
  return `${threeDigits.format(n)} ${units[unit]}`;
}

export const size = bytes => scaled(bytes, 1024, ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB']);
export const duration = nanos => nanos ? scaled(nanos, 1000, ['ns', 'µs', 'ms', 's']) : '0';

// elapsed takes seconds, and is duration for times that may be long.
export function elapsed(seconds) {
  const [length, unit] = [[86400, 'days'], [3600, 'h'], [60, 'min']].find(([length]) => seconds >= 2 * length) ?? [];
  return unit ? `${count(Math.round(seconds / length))} ${unit}` : duration(seconds * 1e9);
}

// percent never rounds a part to all or nothing.
export function percent(part, whole) {
  const share = whole ? 100 * part / whole : 0;
  if (share > 0 && share < 0.1) return '<0.1%';
  if (share > 99.9 && share < 100) return '>99.9%';
  return `${Number(share.toFixed(1))}%`;
}

// share is a CSS length.
export const share = (part, whole) => `${whole ? Math.min(100, 100 * part / whole) : 0}%`;

export const clock = time => new Date(time).toLocaleTimeString('en-GB');

// moment shows RFC 3339 text in UTC, to the second.
export const moment = time => `${new Date(time).toISOString().slice(0, 19).replace('T', ' ')} UTC`;

// micros shows a Bigtable timestamp, which may be any number at all.
export function micros(text) {
  const time = new Date(Number(BigInt(text) / 1000n));
  if (!(time.getUTCFullYear() > 1970 && time.getUTCFullYear() < 10000)) return `${text} µs`;
  return time.toISOString().replace('T', ' ').replace('Z', text.endsWith('000') ? '' : text.slice(-3));
}

export const clip = (text, length) => text.length > length ? `${text.slice(0, length).toWellFormed()}…` : text;

// shellWord quotes a name for a command that people will paste.
export const shellWord = text => /^[\w.:/@-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`;
