// The list of applications.

const STANDINGS = ["", "running", "waiting", "succeeded", "failed", "killed"];

function applicationTable(applications, now, whenEmpty = "No application has been submitted.") {
  const name = (it) => [h("a", { href: `/cluster/app/${it.id}` }, it.name || "(no name)"), h("small.below", it.id)];
  const progress = (it) => it.standing === "running" && it.progress !== null && meter(it.progress, percent(it.progress));
  const columns = [
    ["Application", name, "name"],
    ["State", (it) => badge(it.standing)],
    ["Progress", progress],
    ["User", (it) => it.user],
    ["Queue", (it) => it.queue],
    ["Type", (it) => it.type, "short"],
    ["Holds", (it) => amounts(it.allocated)],
    ["Submitted", (it) => moment(it.submittedAt), "number"],
    ["Time", (it) => duration((it.finishedAt || now) - it.submittedAt), "number"],
  ];
  return table(columns, applications, whenEmpty);
}

function applicationsPage(view) {
  const [list, total, filters] = [h(""), h("small"), h(".tools")];
  const tools = h(".tools", filters, searchBox(view, "Name, id, user, queue or type"));
  view.mount("Applications", card(["Applications ", total], tools, list));
  const label = (standing) => (standing ? standing[0].toUpperCase() + standing.slice(1) : "All");
  view.poll(async () => {
    const { apps, now, page, pages, total: matches } = await view.get(`apps${location.search}`);
    const queue = parameter("queue");
    show(
      filters,
      queue && h("a.button", { href: here({ queue: "", page: "" }) }, `Queue ${queue} ×`),
      choices("state", STANDINGS.map((standing) => [standing, label(standing)]), { page: "" }),
    );
    show(total, count(matches));
    show(list, applicationTable(apps, now, location.search ? "No application matches." : undefined), pager(page, pages));
  });
}
