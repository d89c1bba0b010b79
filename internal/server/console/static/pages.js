// The pages, in the order of the menu. Each is the default export of pages/NAME.js: an async
// function that takes {params, session, signal, every} and returns nodes. An icon is an SVG path, 16 by 16.
export const pages = [
  {name: 'overview', title: 'Overview', group: 'Server', icon: 'M1.5 8.5h3l2-5.5 3 10 2-4.5h3'},
  {name: 'requests', title: 'Requests', group: 'Server', icon: 'M2 3.5h7M5 8h7M9 12.5h5'},
  {name: 'cluster', title: 'Cluster', group: 'Server', icon: 'M2 2.5h12v4H2zM2 9.5h12v4H2zM4.5 4.5h.5M4.5 11.5h.5M8 6.5v3', scope: '*'},
  {name: 'entities', title: 'Entities', group: 'Datastore', icon: 'M8 1.5l5.5 3v7L8 14.5l-5.5-3v-7zM2.5 4.5L8 7.5l5.5-3M8 7.5v7'},
  {name: 'entity', title: 'Entity', under: 'entities'},
  {name: 'indexes', title: 'Indexes', group: 'Datastore', icon: 'M2 3.5h7M2 8h5M2 12.5h3M12 3v10M9.5 10.5L12 13l2.5-2.5'},
  {name: 'storage', title: 'Storage', group: 'Datastore', icon: 'M2.5 4c0-3 11-3 11 0s-11 3-11 0v8c0 3 11 3 11 0V4M2.5 8c0 3 11 3 11 0'},
  {name: 'tables', title: 'Tables', group: 'Bigtable', icon: 'M2 2.5h12v11H2zM2 6.5h12M6 6.5v7'},
  {name: 'rows', title: 'Rows', group: 'Bigtable', icon: 'M2 2.5h12v4H2zM2 9.5h12v4H2z'},
  {name: 'queues', title: 'Queues', group: 'Tasks', icon: 'M2 4.5v7M5 4.5v7M8 4.5v7M11 8h3.5M12.5 6l2 2-2 2'},
  {name: 'schedules', title: 'Schedules', group: 'Tasks', icon: 'M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2M8 4.8V8l2.2 1.5'},
  {name: 'instances', title: 'Instances', group: 'Tasks', icon: 'M4 4h8v8H4zM6.5 1.5V4M9.5 1.5V4M6.5 12v2.5M9.5 12v2.5M1.5 6.5H4M1.5 9.5H4M12 6.5h2.5M12 9.5h2.5', scope: '*'},
  {name: 'colmeta', title: 'Pruning', group: 'colmeta', icon: 'M2 2.5h12L9.5 8v4.5l-3 1.5V8z', scope: '@colmeta'},
];
