import {get} from '../lib/api.js';
import {h, live} from '../lib/dom.js';
import {count, elapsed, moment, plural, sum} from '../lib/format.js';
import {href} from '../lib/route.js';
import {badge, card, figures, heading, table} from '../parts/layout.js';
import {chooseProject} from '../parts/projects.js';
import {empty, snippet} from '../parts/states.js';

const states = {RUNNING: ['Running', 'good'], PAUSED: ['Paused', 'warn'], DISABLED: ['Disabled', 'bad']};

const noQueues = () => empty('No queues', 'A project has queues once it uses the Cloud Tasks API, or those of a queue.yaml.',
  snippet('stele serve --queue-file queue.yaml'));

const totals = queues => figures(
  ['Waiting', count(sum(queues, queue => queue.waiting)), 'due, scheduled or to be retried'],
  ['Running', count(sum(queues, queue => queue.running))],
  ['Attempts', count(sum(queues, queue => queue.lastMinute)), 'in the last minute'],
  ['Succeeded', count(sum(queues, queue => queue.succeeded)),
    `${count(sum(queues, queue => queue.retried))} retried, ${count(sum(queues, queue => queue.givenUp))} given up`]);

// The page is drawn again each second, so it shows the fullest of many queues.
const mostShown = 200;
const held = queue => queue.waiting + queue.running;
const queueCard = (project, queues) => queues.length > mostShown
  ? card('Queues', `the ${mostShown} fullest of ${count(queues.length)}`, queueTable(project, queues.toSorted((a, b) => held(b) - held(a)).slice(0, mostShown)))
  : card('', '', queueTable(project, queues));

const queueTable = (project, queues) => table(queues, [
  ['Queue', queue => h('a', {href: href('queues', {project, queue: queue.name})}, queue.id)],
  ['State', queue => badge(...states[queue.state])],
  ['Waiting', queue => count(queue.waiting), 'number'],
  ['Running', queue => count(queue.running), 'number'],
  ['Overdue by', queue => queue.overdueSeconds ? elapsed(queue.overdueSeconds) : '–', 'number'],
  ['Last minute', queue => count(queue.lastMinute), 'number'],
  ['Rate limit', queue => queue.rate, 'number'],
  ['At a time', queue => count(queue.maxConcurrent), 'number'],
], undefined, queues.length);

const taskTable = tasks => table(tasks, [
  ['Task', task => h('code', task.id)],
  ['Request', task => h('code', `${task.method} ${task.target}`)],
  ['Due', task => moment(task.due), 'nowrap'],
  ['Attempts', task => count(task.attempts), 'number'],
  ['Last failure', task => task.failure || '–'],
]);

function oneQueue(project, name, queues, tasks) {
  const queue = queues.find(queue => queue.name === name);
  if (!queue) return card('', '', empty('There is no such queue', 'It may have been deleted.'));
  return [totals([queue]), queueCard(project, [queue]),
    card('Tasks', tasks.length < held(queue) ? `the first ${count(tasks.length)}` : plural(tasks.length, 'task'), tasks.length > 0 && taskTable(tasks))];
}

export default async function queuesPage(page) {
  const {project, control} = chooseProject(page, ({queues}) => queues);
  const name = page.params.queue;
  const content = h('div.stack');
  const show = live(content, ([queues, tasks]) => {
    if (name) return oneQueue(project, name, queues, tasks);
    return queues.length ? [totals(queues), queueCard(project, queues)] : card('', '', noQueues());
  });
  const refresh = async () => show(await Promise.all([
    project ? get('queues', {project}, page.signal) : [], project && name ? get('tasks', {project, queue: name}, page.signal) : []]));
  await refresh();
  page.every(1000, refresh);
  return [name
    ? heading(name.split('/').at(-1), [h('a', {href: href('queues', {project})}, 'Queues'), ` / ${project}`])
    : heading('Queues', 'Tasks that wait and run, and the limits that they are held to.', control), content];
}
