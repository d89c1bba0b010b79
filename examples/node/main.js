// Creates a table, writes, filters and reads with Google's Node client.
//
//   npm install && BIGTABLE_EMULATOR_HOST=127.0.0.1:8086 node main.js
import assert from 'node:assert/strict';
import {Bigtable} from '@google-cloud/bigtable';

assert.ok(process.env.BIGTABLE_EMULATOR_HOST, 'set BIGTABLE_EMULATOR_HOST');

// Unless told not to, the client sends metrics to Google even in emulator mode.
const bigtable = new Bigtable({projectId: 'p', metricsEnabled: false});
const table = bigtable.instance('i').table('planets');
await table.create({families: ['facts']});

await table.insert([
  {key: 'earth', data: {facts: {kind: 'rock', moons: 1}}},
  {key: 'jupiter', data: {facts: {kind: 'gas'}}},
  {key: 'mars', data: {facts: {kind: 'rock', moons: 1}}},
]);

const [rocky] = await table.getRows({filter: [{column: 'kind'}, {value: 'rock'}]});
assert.deepEqual(rocky.map(row => row.id), ['earth', 'mars']);

const [moons] = await table.row('mars').increment('facts:moons', 1);
assert.equal(moons, 2);

const [mars] = await table.row('mars').get({filter: {column: {cellLimit: 1}}});
assert.equal(mars.data.facts.kind[0].value, 'rock');
assert.deepEqual(mars.data.facts.moons.map(cell => cell.value), [2]);

// A row of several megabytes arrives whole.
const atlas = 'terrain '.repeat(400_000);
await table.insert({key: 'venus', data: {facts: {atlas}}});
const [venus] = await table.row('venus').get();
assert.ok(venus.data.facts.atlas[0].value === atlas);

await table.delete();
await bigtable.close();
console.log('created, wrote, filtered and read');
