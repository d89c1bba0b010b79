import {get} from '../lib/api.js';
import {fill, h} from '../lib/dom.js';
import {compact, count, elapsed, plural, sum} from '../lib/format.js';
import {badge, card, figures, heading, table} from '../parts/layout.js';
import {empty, notice, snippet} from '../parts/states.js';

const tones = {serving: 'good', starting: 'warn'};

const noServices = () => card('', '', empty('No worker services',
  'A service in the config file is a command that Stele starts, feeds with tasks and scales.', snippet('stele serve --config stele.yaml')));

// mean is of the instances that have a value, each with its weight.
function mean(instances, value, weight = () => 1) {
  const known = instances.filter(instance => value(instance) && weight(instance));
  return known.length ? elapsed(sum(known, instance => value(instance) * weight(instance)) / sum(known, weight)) : '–';
}

function service({name, scaling, external, desired, reason, ready, pending, pendingSeconds, warnings, problem, instances, starts, failures, requests}) {
  const rate = instance => instance.requestsPerSecond;
  return h('section.stack',
    h('div.chips', h('h2', name), badge(`${scaling} scaling`), external && badge('runs elsewhere')),
    problem && notice('bad', 'An instance failed', h('p', problem)),
    warnings.map(warning => notice('warn', 'Check the scaling', h('p', warning))),
    figures(
      ['Instances', count(ready), [`${count(desired)} wanted`, reason && `: ${reason}`]],
      ['Requests a second', compact(sum(instances, rate)), `${count(requests)} in all`],
      ['Latency', mean(instances, instance => instance.latencySeconds, rate), 'mean of the last minute'],
      ['Loading time', mean(instances, instance => instance.loadingSeconds), `${plural(starts, 'start')}, ${plural(failures, 'failure')}`],
      ['Pending', count(pending), pending > 0 && `the oldest for ${elapsed(pendingSeconds)}`]),
    instances.length > 0 && card('', '', table(instances, [
      ['Instance', instance => h('code', instance.id), 'nowrap'],
      ['State', instance => badge(instance.state, tones[instance.state])],
      ['Process', instance => instance.pid || '–', 'number'],
      ['Age', instance => elapsed(instance.ageSeconds), 'number'],
      ['Running', instance => count(instance.running), 'number'],
      ['Requests', instance => count(instance.requests), 'number'],
      ['A second', instance => compact(rate(instance)), 'number'],
      ['Latency', instance => mean([instance], () => instance.latencySeconds), 'number'],
      ['Loading time', instance => mean([instance], () => instance.loadingSeconds), 'number'],
    ], undefined, instances.length)));
}

export default async function instancesPage(page) {
  const content = h('div.stack');
  async function refresh() {
    const services = await get('workers', {}, page.signal);
    fill(content, services.length ? services.map(service) : noServices());
    return services.length > 0;
  }
  if (await refresh()) page.every(1000, refresh);
  return [heading('Instances', 'The worker services of this server, and the processes that run them.'), content];
}
