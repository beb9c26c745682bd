// The tab's progress bar and charts.

const [PLOT_WIDTH, PLOT_HEIGHT] = [240, 56];
const FLAGGED_PODS = 4;

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean));
  return node;
}

function short(value) {
  if (value === null) return "NaN";
  const size = Math.abs(value);
  if (size && (size < 0.001 || size >= 1e9)) return value.toExponential(2);
  return value.toLocaleString("en", size < 1000 ? { maximumSignificantDigits: 4 } : { maximumFractionDigits: 0 });
}

const cores = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 2 : 0 });
const bytes = (value) => (value >= 2 ** 30 ? `${(value / 2 ** 30).toFixed(1)} GiB` : `${Math.round(value / 2 ** 20)} MiB`);
const busy = (value) => `${Math.round(value)}%`;
const average = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const isIdle = (use) => Boolean(use?.idle_gpus);

function renderProgress(job) {
  const progress = job.telemetry?.progress;
  if (!Number.isInteger(progress?.step)) return fill("progress");
  const { step, total, at, steps_per_second: rate, seconds_left: left, lost_steps: lost } = progress;
  const unit = progress.of_shards ? "shard" : "step";
  const running = job.live && !job.waiting;
  const silence = at ? job.end - at : 0;
  // The view itself may be a minute old.
  const standsStill = running && !progress.of_shards && silence > Math.max(120, rate ? 5 / rate : 0);
  const outlook = () => {
    if (!job.live) return [];
    if (!at) return [muted("The new job has not reported a step yet")];
    if (standsStill) return [badge("warning", `No new step for ${duration(silence)}`)];
    if (left === null) return [muted("Time left unknown")];
    return [el("strong", { id: "left" }, `About ${duration(left)} left`), left > 600 && muted(`until ${moment(at + left).replace(/:\d\d /, " ")}`)];
  };
  const details = [
    running && rate && (rate >= 1 ? `${short(Number(rate.toPrecision(3)))} ${unit}s a second` : `${short(Number((1 / rate).toPrecision(3)))} s a ${unit}`),
    lost && `${count(lost)} ${lost === 1 ? "step" : "steps"} done twice`,
    job.history.length > 1 && job.telemetry.goodput !== null && `goodput ${Math.floor(100 * job.telemetry.goodput)}%`,
  ];
  const tone = job.live ? "running" : job.succeeded ? "succeeded" : "stopped";
  fill(
    "progress",
    el("div", { className: "heading" }, el("h2", { id: "step" }, stepText(progress)), total && muted(shareDone(progress)), el("span", { className: "outlook" }, ...outlook())),
    total && progressBar(progress, tone),
    el("p", { className: "muted" }, details.filter(Boolean).join(" · ")),
  );
}

function renderCharts(job) {
  const { chart, progress, measured } = job.telemetry ?? {};
  const uses = job.live ? job.pods.map((pod) => pod.use).filter(Boolean) : [];
  const unmeasured = !chart?.measures.cpu && !uses.length && (job.fates.running || chart);
  const note = unmeasured && el("p", { className: "muted", id: "unmeasured" }, "CPU, memory and GPU use are unknown: no runner has reported them.");
  if (!chart) return fill("charts", job.live && note);
  const faults = job.history.slice(0, -1).filter((row) => row.at);
  const points = Math.max(...[chart.metrics, chart.measures].flatMap(Object.values).map((series) => series.values.length), 2);
  const card = (name, now, series, format, top) =>
    el("figure", null, el("figcaption", null, el("span", { title: name }, name), el("strong", null, now)), ...plot(chart, points, series?.values ?? [], faults, format, top));

  const metrics = Object.entries(chart.metrics).map(([name, series]) => card(name, short(progress?.metrics[name] ?? null), series, short));
  const steps = chart.measures.step && card(job.shards ? "shards done" : "step", count(progress?.step ?? 0), chart.measures.step, short);
  const others = Object.entries(progress?.metrics ?? {}).filter(([name]) => !Object.hasOwn(chart.metrics, name));
  fill(
    "charts",
    ...warnings(job),
    el("div", { className: "cards" }, ...metrics, steps, ...(unmeasured ? [] : useCards(chart.measures, uses, measured, card))),
    others.length && el("p", { className: "muted", id: "metrics" }, others.map(([name, value]) => `${name} ${short(value)}`).join(" · ")),
    el("p", { className: "muted" }, `${duration(points * chart.seconds)} from ${moment(chart.start)}.`, faults.length && " A dashed line marks a fault."),
    note,
  );
}

// While the gang runs, each gives the use now against the request. Afterwards, that of the whole try.
function useCards(series, uses, measured, card) {
  const known = (name) => uses.map((use) => use[name]).filter((value) => value !== undefined);
  const of = (name, format) => (known(name).length ? ` of ${format(average(known(name)))}` : "");
  const orUnknown = (value, text) => (value === null || value === undefined ? "unknown" : text(value));
  const fullest = uses.reduce((most, use) => (use.memory > (most?.memory ?? -1) ? use : most), null);
  const room = fullest?.memory_limit ?? fullest?.memory_request;
  const now = uses.length > 0;
  const gpu = now ? (known("gpu").length ? average(known("gpu")) : null) : measured.gpu_utilization;
  const cpu = now ? cores(average(known("cpu"))) + of("cpu_request", cores) : orUnknown(measured.cpu_cores, (value) => `${cores(value)} on average`);
  const memory = now ? orUnknown(fullest?.memory, (value) => bytes(value) + (room ? ` of ${bytes(room)}` : "")) : orUnknown(measured.peak_memory_bytes, (value) => `${bytes(value)} at most`);
  return [
    (series.gpu || known("gpu_request").length) && card("GPUs busy", orUnknown(gpu, (value) => busy(value) + (now ? "" : " on average")), series.gpu, busy, 100),
    card("CPU cores a pod", cpu, series.cpu, cores, Math.max(0, ...known("cpu_request"))),
    card("Memory", memory, series.memory, bytes, room ?? 0),
  ];
}

// With a `top`, the scale starts at 0 and reaches at least that.
function plot(chart, points, values, faults, format, top) {
  const known = values.filter((value) => value !== null);
  const [least, most] = top === undefined ? [Math.min(...known), Math.max(...known)] : [0, Math.max(top, ...known)];
  const x = (index) => (PLOT_WIDTH * Math.min(Math.max(index / (points - 1), 0), 1)).toFixed(1);
  // Halves, since the span of two large numbers may be too large for one.
  const y = (value) => (PLOT_HEIGHT * (most > least ? (most / 2 - value / 2) / (most / 2 - least / 2) : 0.5)).toFixed(1);
  const place = (row) => (row.at - chart.start) / chart.seconds;
  let before = -Infinity;
  const path = values.map((value, index) => {
    if (value === null) return "";
    const isGap = before < 0 || (index - before > 1 && faults.some((row) => place(row) >= before && place(row) < index));
    before = index;
    return `${isGap ? "M" : "L"}${x(index)} ${y(value)}${isGap ? "h0" : ""}`;
  });
  const mark = (row) => shape("path", { class: "fault", d: `M${x(place(row) - 0.5)} 0v${PLOT_HEIGHT}` }, shape("title", {}, `${row.code || "restart"} at ${moment(row.at)}`));
  const label = known.length ? `From ${format(known[0])} to ${format(known.at(-1))}` : "No values";
  return [
    el("div", { className: "scale" }, ...(known.length ? [most, least] : []).map((value) => el("span", null, format(value)))),
    shape("svg", { viewBox: `0 0 ${PLOT_WIDTH} ${PLOT_HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": label }, ...faults.map(mark), shape("path", { class: "line", d: path.join("") })),
  ];
}

function warnings(job) {
  const who = (pod) => (Number.isInteger(pod.rank) ? `rank ${pod.rank}` : pod.name);
  const line = (title, pods, what) => {
    const rest = pods.length - FLAGGED_PODS;
    const listed = pods.slice(0, FLAGGED_PODS).map((pod) => `${who(pod)} (${what(pod.use)})`);
    return pods.length && el("p", { className: "flag" }, badge("warning", title), ` ${listed.join(", ")}${rest > 0 ? ` and ${count(rest)} more` : ""}`);
  };
  const pods = job.live ? job.pods : [];
  return [
    line("Idle GPUs", pods.filter((pod) => isIdle(pod.use)), (use) => `${use.idle_gpus} of ${use.gpu_request}, for ${duration(use.idle_for)}`),
    line("Memory nearly full", pods.filter((pod) => pod.use?.is_nearly_full), (use) => `${bytes(use.memory)} of ${bytes(use.memory_limit)}`),
  ];
}

// For a pod's row.
function useCell(use) {
  if (!use) return el("td", { className: "use muted" }, "unknown");
  const part = (text, isFlagged) => el("span", { className: isFlagged ? "flagged" : "" }, text);
  return el(
    "td",
    { className: "use", title: `As of ${moment(use.at)}` },
    use.gpu_request && part(`GPU ${"gpu" in use ? busy(use.gpu) : "unknown"}`, isIdle(use)),
    part(`CPU ${cores(use.cpu)}`),
    "memory" in use && part(bytes(use.memory), use.is_nearly_full),
  );
}
