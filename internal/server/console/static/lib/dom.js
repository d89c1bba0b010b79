// Builds the DOM. A string always becomes a text node, so stored text is never markup.

const isAttributes = value => value?.constructor === Object;
const nodes = children => children.flat(Infinity).filter(child => child !== undefined && child !== null && child !== false && child !== '');

function build(create, selector, children) {
  const [tag, ...classes] = selector.split('.');
  const element = create(tag);
  if (classes.length) element.setAttribute('class', classes.join(' '));
  for (const [name, value] of Object.entries(isAttributes(children[0]) ? children.shift() : {})) {
    if (value === undefined || value === null || value === false) continue;
    if (name.startsWith('on')) element.addEventListener(name.slice(2), value);
    else if (name === 'style') Object.entries(value).forEach(([property, setting]) => element.style.setProperty(property, setting));
    else if (name === 'class') element.classList.add(value);
    else element.setAttribute(name, value === true ? '' : value);
  }
  return fill(element, children);
}

// h('a.quiet', {href}, 'text', node, [more]) makes an element. The attributes are optional.
export const h = (selector, ...children) => build(tag => document.createElement(tag), selector, children);

export const svg = (selector, ...children) => build(tag => document.createElementNS('http://www.w3.org/2000/svg', tag), selector, children);

// fill replaces an element's children, and returns it.
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of nodes(children)) element.append(child);
  return element;
}

// live returns a function that fills an element from data, unless that is as before. A link keeps its focus.
export function live(element, render) {
  let shown;
  return data => {
    const text = JSON.stringify(data);
    if (text === shown) return;
    shown = text;
    const focused = element.contains(document.activeElement) && document.activeElement.href;
    [...fill(element, render(data)).querySelectorAll('a')].find(link => link.href === focused)?.focus({preventScroll: true});
  };
}

export const icon = path => svg('svg.icon', {viewBox: '0 0 16 16', 'aria-hidden': 'true'}, svg('path', {d: path}));
