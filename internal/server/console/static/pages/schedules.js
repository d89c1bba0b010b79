import {get} from '../lib/api.js';
import {h, live} from '../lib/dom.js';
import {moment} from '../lib/format.js';
import {badge, card, heading, table} from '../parts/layout.js';
import {chooseProject} from '../parts/projects.js';
import {empty, snippet} from '../parts/states.js';

const noJobs = () => empty('No schedules', 'The jobs of a cron.yaml appear under the project that keeps them.',
  snippet('stele serve --config stele.yaml --cron-file cron.yaml'));

function outcome({running, ended, httpStatus}) {
  if (running) return badge('Unfinished', 'warn');
  if (!ended) return h('span.muted', 'not run yet');
  if (httpStatus >= 200 && httpStatus < 300) return badge('Succeeded', 'good');
  return badge(httpStatus ? `Failed with ${httpStatus}` : 'No answer', 'bad');
}

const jobTable = jobs => table(jobs, [
  ['Job', job => [h('code', job.url), job.description && h('div.muted', job.description)]],
  ['Service', job => job.target, 'nowrap'],
  ['Schedule', job => [job.schedule, h('div.muted', job.timezone)]],
  ['Last run', outcome, 'nowrap'],
  ['Last due', job => job.lastDue ? moment(job.lastDue) : '–', 'nowrap'],
  ['Next', job => job.next ? moment(job.next) : h('span.muted', job.running ? 'counts from its end' : '–'), 'nowrap'],
], undefined, jobs.length);

export default async function schedules(page) {
  const {project, control} = chooseProject(page, ({schedules}) => schedules);
  const content = card();
  const show = live(content, jobs => jobs.length ? jobTable(jobs) : noJobs());
  const refresh = async () => show(project ? await get('schedules', {project}, page.signal) : []);
  await refresh();
  page.every(1000, refresh);
  return [heading('Schedules', 'The jobs of cron.yaml, and how their last runs went.', control), content];
}
