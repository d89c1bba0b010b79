import {get} from '../lib/api.js';
import {fromBase64, showBytes} from '../lib/bytes.js';
import {fill, h} from '../lib/dom.js';
import {count, largest, plural, size, sum} from '../lib/format.js';
import {href} from '../lib/route.js';
import {badge, bar, card, figures, heading, table, tabs} from '../parts/layout.js';
import {empty, snippet} from '../parts/states.js';

const kinds = new Map(Object.entries({tablet: 'Tablet', catalog: 'Bigtable catalog', database: 'Database', colmeta: 'colmeta table'}));

const alone = () => empty('This server runs alone', 'Servers that share etcd and an object store divide the data between them, and take over from each other.',
  snippet('stele serve --etcd 127.0.0.1:2379 --store s3://BUCKET/stele'));

function headline({servers, groups, moves, desired}) {
  const live = new Set(servers.map(server => server.id));
  const orphans = groups.filter(group => !live.has(group.owner)).length;
  const tablets = groups.filter(group => group.kind === 'tablet').length;
  return figures(
    ['Servers', count(servers.length), `the load calls for ${count(desired)}`],
    ['Groups', count(groups.length), `${plural(tablets, 'tablet')} among them`],
    ['Stored', size(sum(groups, group => group.size)), 'as of the last flushes'],
    ['Moving', count(moves.length), orphans ? `${count(orphans)} without a live server` : 'every group has a server']);
}

function serverTable({servers, self}, chosen) {
  const most = largest(servers, server => server.size);
  return table(servers, [
    ['Address', server => h('a', {href: href('cluster', {server: server.id})}, server.addr), 'nowrap'],
    ['', server => [server.master && badge('master', 'good'), ' ', server.leaving && badge('leaving', 'warn'), ' ', server.id === self && badge('this one')], 'nowrap'],
    ['Incarnation', server => h('code', server.id)],
    ['Groups', server => count(server.groups), 'number'],
    ['Stored', server => size(server.size), 'number'],
    ['', server => bar(most, [server.size, 'teal']), 'graph'],
  ], server => server.id === chosen);
}

function rangeOf(group) {
  const bound = (key, open) => key ? showBytes(fromBase64(key)) : h('span.muted', open);
  if (group.empty) return h('span.muted', 'nothing stored');
  return group.rows && h('span', bound(group.rows.start, 'first row'), h('span.muted', ' → '), bound(group.rows.end, 'last row'));
}

function groupTable({servers, groups, moves}, chosen) {
  const addresses = new Map(servers.map(server => [server.id, server.addr]));
  const targets = new Map(moves.map(move => [move.group, addresses.get(move.to)]));
  const shown = groups.filter(group => !chosen || group.owner === chosen);
  if (!shown.length) return empty('No groups', 'A tablet, a database or a table of colmeta gets a server when it is first written.');
  return table(shown, [
    ['Name', group => group.label],
    ['Kind', group => kinds.get(group.kind) ?? group.kind, 'nowrap'],
    ['Rows', rangeOf],
    ['Server', group => [addresses.get(group.owner) ?? badge('failing over', 'bad'),
      targets.get(group.name) && h('span.muted', ` → ${targets.get(group.name)}`)], 'nowrap'],
    ['Stored', group => size(group.size), 'number'],
  ]);
}

export default async function cluster(page) {
  let state = await get('cluster', {}, page.signal);
  if (!state.servers.length) return [heading('Cluster'), card('', '', alone())];
  const chosen = page.params.server;
  const [top, servers, groups] = [h('div'), h('div'), h('div')];
  // The list of groups keeps its length and focus for as long as none moves.
  const placement = () => JSON.stringify([state.moves, state.servers.map(({id}) => id), state.groups.map(({name, owner}) => [name, owner])]);
  let drawn;
  function draw() {
    fill(top, headline(state));
    if (!servers.contains(document.activeElement)) fill(servers, serverTable(state, chosen));
    if (drawn !== placement() || !groups.querySelector('tr:nth-child(101), :focus')) fill(groups, groupTable(state, chosen));
    drawn = placement();
  }
  draw();
  page.every(2000, async () => {
    state = await get('cluster', {}, page.signal);
    draw();
  });
  return [
    heading('Cluster', 'The servers, and the tablets, databases and colmeta tables that each one holds.'),
    top, card('Servers', '', servers),
    card('Groups', chosen && tabs('Servers shown', ['All', href('cluster'), false], ['The chosen server', href('cluster', {server: chosen}), true]), groups),
  ];
}
