const REFRESH_MS = { now: 5000, history: 60000 };
const FIRST_ROWS = 25;
const VIEWS = { now: "Now", history: "History" };
const PERIODS = { 1: "24 hours", 7: "7 days", 30: "30 days", 90: "90 days" };
const GROUPINGS = { dag: "By DAG", task: "By task", queue: "By queue", owner: "By owner", tag: "By tag", fallback: "By fallback", node: "Nodes to repair" };
const STATUSES = { trouble: "Trouble", blocked: "Can't start", recovering: "Recovering", waiting: "Waiting", submitted: "Submitted", starting: "Starting", running: "Running", ending: "Ending" };
const REFUSALS = { 403: "You need the right to read task instances." };

const OFFERS = { view: VIEWS, days: PERIODS, by: GROUPINGS };
// Inside Airflow's frame, the address that is reloaded, bookmarked and shared is Airflow's.
const WINDOWS = window.frameElement ? [parent, window] : [window];

const choice = { view: "now", days: "7", by: "dag" };
const unfolded = new Set();
let answer;

const hours = (number) => number.toLocaleString("en", { maximumFractionDigits: number < 1 ? 2 : number < 100 ? 1 : 0 });
const percent = (share) => `${Math.round(100 * share)}%`;
const day = (date) => new Date(date).toLocaleDateString("en", { month: "short", day: "numeric", timeZone: "UTC" });
const resourceName = (resource) => (resource.endsWith("/gpu") ? "GPU" : ({ cpu: "CPU", memory: "Memory" }[resource] ?? resource.split("/").at(-1)));
const figure = (name, value, more, className = "") => el("div", null, el("dt", null, name), el("dd", { className }, value, more && el("small", null, more)));

function readAddress() {
  for (const [key, value] of new URLSearchParams(WINDOWS[0].location.search)) {
    if (Object.hasOwn(OFFERS, key) && Object.hasOwn(OFFERS[key], value)) choice[key] = value;
  }
}

// The frame's address is set too, since Airflow 3.3 and later copy it to their own when the frame has loaded.
function writeAddress() {
  const query = choice.view === "now" ? "" : `?${new URLSearchParams(choice)}`;
  for (const { history, location } of WINDOWS) history.replaceState(history.state, "", location.pathname + query);
}

// The buttons are made once, so that the keyboard's focus stays on them.
function offer(id, key, then) {
  const choose = (value) => (event) => {
    choice[key] = value;
    for (const button of $(id).children) button.ariaPressed = String(button === event.currentTarget);
    writeAddress();
    then();
  };
  fill(id, ...Object.entries(OFFERS[key]).map(([value, label]) => toggle(choice[key] === value, choose(value), label)));
}

function load() {
  answer = null;
  $("now").hidden = $("past").hidden = true;
  $("periods").hidden = choice.view !== "history";
  fill("warning");
  fill("notice", "Loading…");
  poll(choice.view === "now" ? "now" : `history?days=${choice.days}`, REFUSALS, (body) => {
    answer = body;
    render();
    return REFRESH_MS[choice.view];
  });
}

function render() {
  if (!answer) return;
  const focused = document.activeElement.id;
  (choice.view === "now" ? renderNow : renderPast)(answer);
  if (focused) $(focused)?.focus({ preventScroll: true });
}

// A column is its heading, what it shows of a row, and optionally its class.
function table(name, columns, rows, className = "") {
  const all = unfolded.has(name);
  const head = el("tr", null, ...columns.map(([heading, , className = ""]) => el("th", { scope: "col", className }, heading)));
  const line = (row) => el("tr", null, ...columns.map(([, cell, className = ""]) => el("td", { className }, ...[cell(row)].flat())));
  const body = el("tbody", null, ...(all ? rows : rows.slice(0, FIRST_ROWS)).map(line));
  const onclick = () => (unfolded.delete(name) || unfolded.add(name), render());
  return [
    el("div", { className: "wide", id: name, tabIndex: 0 }, el("table", { className, ariaLabel: name }, el("thead", null, head), body)),
    rows.length > FIRST_ROWS && el("button", { id: `all of ${name}`, onclick }, all ? "Show fewer" : `Show all ${count(rows.length)}`),
  ];
}

function renderNow({ now, queues }) {
  const gangs = queues.flatMap((queue) => queue.gangs);
  const having = (...statuses) => count(gangs.filter((gang) => statuses.includes(gang.status)).length);
  const troubled = having("trouble", "blocked");
  $("now").hidden = !gangs.length;
  fill("notice", !gangs.length && "No Volcano job is running or waiting in the DAGs that you may read. A queue appears here while one of their tasks has a job in it.");
  fill(
    "counts",
    figure("In trouble", troubled, null, troubled === "0" ? "" : "trouble"),
    figure("Recovering", having("recovering")),
    figure("Waiting", having("waiting", "submitted")),
    figure("Running", having("starting", "running", "ending")),
  );
  fill("queues", ...queues.map((queue) => queueSection(queue, now)));
}

function queueSection({ name, state, shares, seen, gangs }, now) {
  const age = (time) => duration(now - time);
  const columns = [
    ["State", (gang) => badge(gang.status, STATUSES[gang.status])],
    ["Task", (gang) => [taskLink(gang), el("small", null, gang.run_id)]],
    ["Size", size],
    ["Progress", progressOf],
    ["Age", (gang) => gang.created && age(gang.created), "number"],
    ["Est. place", (gang) => gang.place && count(gang.place), "number"],
    ["Reason", (gang) => [gang.reason, gang.code && el("code", null, gang.code), gang.recoveries && el("small", null, recoveries(gang))]],
  ];
  const when = state ? `${state}. Use as of ${age(seen)} ago` : "No task has reported how much of this queue is in use.";
  return el(
    "section",
    null,
    el("div", { className: "heading" }, el("h2", null, `Queue ${name}`), muted(when)),
    el("div", { className: "use" }, ...shares.map(meter)),
    ...table(`Gangs of queue ${name}`, columns, gangs, "gangs"),
  );
}

function progressOf(gang) {
  const idle = gang.idle_gpus && el("small", { className: "flagged" }, `${count(gang.idle_gpus)} idle ${gang.idle_gpus === 1 ? "GPU" : "GPUs"}`);
  if (gang.step === null) return [idle];
  const left = gang.seconds_left !== null && ` · about ${duration(gang.seconds_left)} left`;
  const words = el("span", { title: stepText(gang) }, gang.total ? shareDone(gang) : stepText(gang), left && muted(left));
  return [words, gang.total && progressBar(gang, "running"), idle];
}

function recoveries({ recoveries: times, last_fault: fault }) {
  return `↻ ${count(times)} ${times === 1 ? "recovery" : "recoveries"}${fault && `. Last fault: ${fault}`}`;
}

function meter({ resource, used, capability, fraction }) {
  const bar = el("span", { className: fraction >= 0.9 ? "warning" : "running", style: { width: percent(Math.min(fraction ?? 0, 1)) } });
  const words = el("p", null, muted(resourceName(resource)), capability ? `${used} of ${capability}` : `${used}, no limit`);
  return el("div", { title: resource }, words, el("div", { className: "meter" }, bar));
}

function size({ pods, running_pods: running, asks }) {
  const [main] = Object.keys(asks);
  const some = running && running < pods ? `${count(running)} of ` : "";
  return [`${some}${count(pods)} pod${pods === 1 ? "" : "s"}`, main && muted(` · ${asks[main]} ${resourceName(main)}`)];
}

const idleHours = (row) => (row.idle_gpu_hours !== null ? hours(row.idle_gpu_hours) : row.gpu_hours ? "unknown" : "–");
const measuredPart = (row) => (row.idle_gpu_hours === null ? "not measured" : `of ${hours(row.measured_gpu_hours)} measured`);

const FIGURES = [
  ["Tries", (row) => count(row.tries)],
  ["GPU-hours", (row) => hours(row.gpu_hours)],
  ["On failed tries", (row) => percent(row.failed_gpu_share)],
  ["Idle GPU-hours", (row) => el("span", { title: measuredPart(row) }, idleHours(row))],
  ["CPU-hours", (row) => hours(row.cpu_hours)],
  ["On failed tries", (row) => percent(row.failed_cpu_share)],
  ["Median wait", (row) => duration(row.median_wait_seconds)],
  ["Worst wait", (row) => duration(row.worst_wait_seconds)],
  ["Recoveries", (row) => count(row.recoveries)],
  ["Time down", (row) => duration(row.down_seconds)],
].map((column) => [...column, "number"]);

const NAMES = {
  dag: ["DAG", (row) => link(`/dags/${encodeURIComponent(row.name)}`, row.name)],
  task: ["Task", (row) => link(`/dags/${row.name.split("/").map(encodeURIComponent).join("/tasks/")}`, row.name)],
  queue: ["Queue", (row) => row.name],
  fallback: ["Task and alternative", (row) => row.name],
  owner: ["Owner", (row) => row.name],
  tag: ["Tag", (row) => row.name],
};

const NODES = [
  ["Node", (row) => row.name],
  ["Faults", (row) => count(row.faults), "number"],
  ["Last fault", (row) => moment(Date.parse(row.last_fault) / 1000)],
  ["Causes", (row) => Object.entries(row.causes).map(([code, times]) => `${code} (${times})`).join(", "), "words"],
];

function renderPast({ total, days, by, notes }) {
  $("past").hidden = !total.tries;
  const nothing = `No Volcano task has run in the last ${PERIODS[choice.days]}, in the DAGs that you may read. A try counts here from when it submits its job.`;
  fill("notice", !total.tries && [nothing, ...notes].join(" "));
  fill(
    "totals",
    figure("GPU-hours", hours(total.gpu_hours), `${percent(total.failed_gpu_share)} on failed tries`),
    total.gpu_hours && figure("Idle GPU-hours", idleHours(total), measuredPart(total)),
    figure("CPU-hours", hours(total.cpu_hours), `${percent(total.failed_cpu_share)} on failed tries`),
    figure("Tries", count(total.tries), `${count(total.failed_tries)} failed`),
    figure("Median queue wait", duration(total.median_wait_seconds), `worst ${duration(total.worst_wait_seconds)}`),
    figure("Recoveries", count(total.recoveries), `${duration(total.down_seconds)} down`),
  );
  renderChart(days, total.gpu_hours ? "gpu" : "cpu");
  const rows = by[choice.by];
  const columns = choice.by === "node" ? NODES : [NAMES[choice.by], ...FIGURES];
  fill("rows", ...(rows.length ? table(GROUPINGS[choice.by], columns, rows, choice.by === "node" ? "" : "sums") : [el("p", { className: "muted none" }, "No node has caused a fault in this period.")]));
  fill("notes", ...notes.map((note) => el("p", null, note)));
}

function renderChart(days, resource) {
  const unit = `${resource.toUpperCase()}-hours`;
  const most = Math.max(...days.map((each) => each[`${resource}_hours`]), 0.02);
  const magnitude = 10 ** Math.floor(Math.log10(most));
  const top = [1, 2, 3, 4, 6, 8, 10].find((step) => step * magnitude >= most) * magnitude;
  const part = (className, amount) => el("span", { className, style: { height: `${((100 * amount) / top).toFixed(2)}%` } });
  const bar = (each) => {
    const [all, failed] = [each[`${resource}_hours`], each[`failed_${resource}_hours`]];
    const title = `${day(each.date)}: ${hours(all)} ${unit}, ${hours(failed)} on failed tries`;
    return el("div", { title, role: "img", ariaLabel: title }, part("failed", failed), part("running", all - failed));
  };
  const every = Math.ceil(days.length / 8);
  const date = (each, index) => {
    const fromEnd = days.length - 1 - index;
    return el("span", { className: fromEnd % (2 * every) ? "minor" : "" }, fromEnd % every === 0 && day(each.date));
  };
  fill(
    "chart",
    el("div", { className: "heading" }, el("h2", null, `${unit} by day`), muted("UTC"), el("span", { className: "key" }, dot("running"), "succeeded or still running", dot("failed"), "failed")),
    el(
      "div",
      { className: "plot" },
      el("div", { className: "scale" }, ...[top, top / 2, 0].map((mark) => el("span", null, hours(mark)))),
      el("div", { className: "bars" }, ...days.map(bar)),
      el("div", { className: "dates" }, ...days.map(date)),
    ),
  );
}

followTheme();
readAddress();
writeAddress();
offer("views", "view", load);
offer("periods", "days", load);
offer("groupings", "by", render);
// Airflow stores the chosen time zone there.
addEventListener("storage", render);
load();
