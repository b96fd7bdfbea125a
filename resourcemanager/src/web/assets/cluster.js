// The pages of the whole cluster: its overview, its queues and its nodes.

const RANGES = [["5min", "5 minutes", 300_000], ["hour", "Hour", 3_600_000], ["day", "Day", 86_400_000]];
const NODES_PER_PAGE = 100;

function overviewPage(view) {
  const range = (RANGES.find(([name]) => name === parameter("range")) ?? RANGES[0])[2];
  const [tiles, queues, recent] = [h(".tiles"), h(""), h("")];
  const charts = [usageChart(view, "Memory", "blue", 2, memory), usageChart(view, "Vcores", "teal", 4, count)];
  view.mount(
    "Overview",
    tiles,
    card("Use over time", choices("range", RANGES), h(".charts", charts.map((chart) => chart.element))),
    card("Queues", null, queues),
    card("Latest applications", h("a", { href: "/cluster/apps" }, "All applications"), recent),
  );
  view.poll(async () => {
    const paths = [`cluster?millis=${range}`, "queues", "apps"];
    const [cluster, tree, found] = await Promise.all(paths.map(view.get));
    show(tiles, clusterTiles(cluster));
    charts.forEach((chart) => chart.update(cluster, range));
    show(queues, queueTable(tree, 8));
    show(recent, applicationTable(found.apps.slice(0, 8), found.now));
  });
}

function clusterTiles({ allocated, capacity, nodes, ...cluster }) {
  const tile = (title, value, unit, detail) =>
    h(".tile", h("h3", title), h("p", h("b", value), ` ${unit}`), h(".detail", detail));
  const use = (title, used, all, write, kind) =>
    tile(title, write(used), `of ${write(all)}`, meter(used / all, percent(used / all || 0), kind));
  const others = Object.entries(nodes).filter(([state]) => state !== "RUNNING");
  const note = ([state, number]) => h("a.warns", { href: "/cluster/nodes" }, `${number} ${state.toLowerCase()} `);
  const listed = (state) => h("a", { href: `/cluster/apps?state=${state}` }, `${count(cluster[state])} ${state}`);
  return [
    use("Memory", allocated.memory, capacity.memory, memory),
    use("Vcores", allocated.vcores, capacity.vcores, count, "teal"),
    Object.entries(capacity.named).map(([name, all]) => use(name, allocated.named[name] ?? 0, all, count)),
    tile("Nodes", count(nodes.RUNNING ?? 0), "in service", [others.map(note), plural(cluster.containers, "container")]),
    tile("Applications", count(cluster.running), "running", listed("waiting")),
    tile(`Ended since ${moment(cluster.startedAt)}`, count(cluster.succeeded), "succeeded", [
      listed("failed"),
      " · ",
      listed("killed"),
    ]),
  ];
}

/** A sample is a start, a length and some means. `column` is that of the use, and the capacity follows it. */
function usageChart(view, title, hue, column, write) {
  const [LEFT, TOP, BOTTOM] = [62, 8, 22];
  let [samples, first, last] = [[], 0, 1];
  const { canvas, redraw } = surface(view, `${title} in use over time`, (pen, across, height) => {
    const most = Math.max(1, ...samples.flatMap((sample) => sample.slice(column, column + 2)));
    const x = (time) => LEFT + (Math.max(0, time - first) / (last - first)) * (across - LEFT);
    const y = (value) => height - BOTTOM - (value / most) * (height - BOTTOM - TOP);
    pen.textAlign = "right";
    for (const level of [0, most / 2, most]) {
      pen.fillStyle = colour("line");
      pen.fillRect(LEFT, Math.round(y(level)), across - LEFT, 1);
      pen.fillStyle = colour("faint");
      pen.fillText(write(level), LEFT - 8, y(level));
    }
    pen.textAlign = "center";
    const times = ticks(first, last, across / 90).filter((time) => x(time) < across - 26);
    const digits = times.some((time) => time % 60_000) ? 8 : 5;
    for (const time of times) pen.fillText(new Date(time).toTimeString().slice(0, digits), x(time), height - 8);
    if (!samples.length) return;
    const trace = (index) => {
      const path = new Path2D();
      path.moveTo(x(samples[0][0]), y(samples[0][index]));
      samples.forEach((sample) => path.lineTo(x(sample[0] + sample[1]), y(sample[index])));
      return path;
    };
    const [line, area] = [trace(column), trace(column)];
    area.lineTo(across, y(0));
    area.lineTo(x(samples[0][0]), y(0));
    Object.assign(pen, { fillStyle: colour(hue), strokeStyle: colour(hue), globalAlpha: 0.18, lineJoin: "round" });
    pen.fill(area);
    Object.assign(pen, { globalAlpha: 1, lineWidth: 1.5 });
    pen.stroke(line);
    Object.assign(pen, { strokeStyle: colour("faint"), lineWidth: 1 }).setLineDash([4, 4]);
    pen.stroke(trace(column + 1));
  });
  canvas.onpointermove = (event) => {
    const time = first + ((event.offsetX - LEFT) / (canvas.clientWidth - LEFT)) * (last - first);
    const sample = samples.find(([start, length]) => time >= start && time < start + length);
    if (sample) tip(event, h("b", `${write(sample[column])} of ${write(sample[column + 1])}`), moment(sample[0]));
    else tip();
  };
  const update = (cluster, range) => {
    [samples, first, last] = [cluster.usage, cluster.now - range, cluster.now];
    // A young cluster fills the chart too.
    first = Math.max(first, Math.min(cluster.startedAt, last - range / 10));
    redraw(170);
  };
  return { element: h("figure", h("figcaption", title), canvas), update };
}

function queueTable({ queues, capacity }, most = Infinity) {
  const part = (wanted) => {
    const named = Object.entries(wanted.named).map(([name, amount]) => amount / capacity.named[name]);
    return Math.max(...[wanted.memory / capacity.memory, wanted.vcores / capacity.vcores, ...named].map((it) => it || 0));
  };
  const name = (queue) => {
    const [steps, href] = [queue.name.split("."), `/cluster/apps?queue=${encodeURIComponent(queue.name)}`];
    const notes = [queue.fifo && "fifo", queue.removed && "removed"].filter(Boolean);
    return [h("a", { href, style: `margin-left:${16 * (steps.length - 1)}px` }, steps.at(-1)), h("small", ` ${notes}`)];
  };
  const bar = (queue) =>
    h(
      ".share",
      h("i.allowed", { style: `width:${width(queue.maximum)}` }),
      h("i.demand", { style: `width:${width(queue.share + part(queue.pending))}` }),
      h("i.use", { style: `width:${width(queue.share)}` }),
      queue.guarantee > 0 && h("i.guarantee", { style: `left:${width(queue.guarantee)}` }),
    );
  const key = (kind, label) => h("span.key", h(`i.${kind}`), label);
  const legend = [key("use", "Use"), key("demand", "Demand"), key("guarantee", "Guarantee")];
  const columns = [
    ["Queue", name],
    [legend, bar, "wide"],
    ["Use", (queue) => percent(queue.share), "number"],
    ["Guarantee", (queue) => percent(queue.guarantee), "number"],
    ["Maximum", (queue) => percent(queue.maximum), "number"],
    ["Holds", (queue) => amounts(queue.allocated)],
    ["Asks for", (queue) => amounts(queue.pending)],
    ["Apps", (queue) => count(queue.applications), "number"],
    ["Asking", (queue) => count(queue.waiting), "number"],
  ];
  const more = queues.length > most && h("p.empty", h("a", { href: "/cluster/scheduler" }, "All queues"));
  return [table(columns, queues.slice(0, most), "There is no queue."), more];
}

function queuesPage(view) {
  const queues = h("");
  view.mount("Queues", card("Queues", h("small", "In parts of the cluster, by the resource most used"), queues));
  view.poll(async () => show(queues, queueTable(await view.get("queues"))));
}

function nodesPage(view) {
  const [list, total] = [h(""), h("small")];
  view.mount("Nodes", card(["Nodes ", total], searchBox(view, "Name, rack, label or state"), list));
  const use = (kind, write, hue) => (node) => {
    const [used, all] = [node.allocated[kind], node.capacity[kind]];
    return meter(used / all, `${write(used)} of ${write(all)}`, hue);
  };
  const others = ({ capacity, allocated, labels }) =>
    [...Object.entries(capacity.named).map(([name, all]) => `${allocated.named[name] ?? 0} of ${all} ${name}`), ...labels]
      .map((text) => h("span.tag", text));
  const columns = [
    ["Node", (node) => [h("b", node.name), h("small.below", node.address)]],
    ["State", (node) => [badge(node.state), node.health && h("small.below", node.health)], "wraps"],
    ["Memory", use("memory", memory)],
    ["Vcores", use("vcores", count, "teal")],
    ["Containers", (node) => count(node.containers), "number"],
    ["Rack", (node) => node.rack],
    ["Resources and labels", others, "wraps"],
  ];
  view.poll(async () => {
    const all = await view.get("nodes");
    const words = parameter("q").toLowerCase().split(/\s+/);
    const text = (node) => [node.name, node.address, node.rack, node.state, node.labels].join(" ").toLowerCase();
    // Those in trouble come first.
    const order = new Intl.Collator("en", { numeric: true });
    const nodes = all
      .filter((node) => words.every((word) => text(node).includes(word)))
      .sort((a, b) => (a.state === "RUNNING") - (b.state === "RUNNING") || order.compare(a.name, b.name));
    const pages = Math.ceil(nodes.length / NODES_PER_PAGE);
    const page = Math.max(1, Math.min(parseInt(parameter("page")) || 1, pages));
    const shown = nodes.slice((page - 1) * NODES_PER_PAGE, page * NODES_PER_PAGE);
    show(total, count(nodes.length));
    show(list, table(columns, shown, all.length ? "No node matches." : "No node has joined."), pager(page, pages));
  });
}
