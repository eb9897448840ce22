// Ties the page to the server. Each status event redraws the top, and may refresh the rest.

import { ACCURACY, LOSS, QUEUE, historyChart, powerChart } from "./charts.js";
import { showControls } from "./controls.js";
import { byId, setText } from "./format.js";
import { ask, follow } from "./link.js";
import { showOverview } from "./overview.js";
import { participationGrid } from "./participation.js";
import { deviceTable } from "./table.js";

const POINTS = 300;
const RECENT_ROUNDS = 40;

const histories = [
  historyChart("accuracy-chart", "accuracy", ACCURACY),
  historyChart("loss-chart", "loss", LOSS),
  historyChart("queue-chart", "max_queue", QUEUE),
];
const deviceViews = [powerChart("power-chart"), deviceTable(byId("devices"))];
const showParticipation = participationGrid(byId("participation"));

let status, heardAt;
let [devices, rounds] = [[], []];
let [refreshAt, historyShown] = [0, ""];

async function refreshDevices() {
  devices = (await ask("devices")).body;
  for (const show of deviceViews) show(devices);
}

async function refreshHistory() {
  const span = Number(byId("span").value) || Infinity;
  const wanted = [status.run, status.round, status.accuracy_round, span].join();
  if (wanted === historyShown) return;
  // A step that is a power of two keeps the same rounds in the sample as the run grows.
  const step = 2 ** Math.max(Math.ceil(Math.log2(Math.min(status.round, span) / POINTS)), 0);
  const after = step * Math.floor(Math.max(status.round - span, 0) / step);
  const [sample, grid] = await Promise.all([
    ask(`rounds?after=${after}&every=${step}`),
    ask(`participation?limit=${RECENT_ROUNDS}`),
  ]);
  [rounds, historyShown] = [sample.body, wanted];
  for (const show of histories) show(rounds);
  showParticipation(grid.body);
}

// One refresh at a time, and fewer for a large fleet: the rounds share the server's processor.
async function refresh() {
  if (performance.now() < refreshAt) return;
  refreshAt = Infinity;
  const results = await Promise.allSettled([refreshDevices(), refreshHistory()]);
  refreshAt = performance.now() + Math.max(900, 5 * devices.length);
  const failure = results.find((result) => result.reason)?.reason;
  if (document.body.classList.contains("stale")) return;
  warn(failure ? `The charts and the table are out of date. ${failure.message}` : "");
  showOverview(status, devices, rounds);
}

function warn(text) {
  byId("lost").hidden = !text;
  setText(byId("lost"), text);
}

byId("span").onchange = () => {
  if (refreshAt < Infinity) refreshAt = 0;
};

follow(
  (latest) => {
    [status, heardAt] = [latest, new Date()];
    if (document.body.classList.contains("stale")) warn("");
    document.body.classList.remove("stale");
    document.body.classList.toggle(
      "no-air",
      status.round > 0 && status.airtime_ms_per_round == null,
    );
    showOverview(status, devices, rounds);
    showControls(status, true);
    refresh();
  },
  () => {
    const since = heardAt ? ` This is how things stood at ${heardAt.toLocaleTimeString()}.` : "";
    warn(`Lost the server, and trying again.${since}`);
    setText(byId("state"), "unknown");
    document.title = "No server · omuaa";
    document.body.classList.add("stale");
    if (status) showControls(status, false);
  },
);
