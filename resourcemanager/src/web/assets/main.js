// Signing in, choosing the page, and keeping it up to date.

const PAGES = [
  ["/cluster", "Overview", overviewPage],
  ["/cluster/apps", "Applications", applicationsPage],
  ["/cluster/scheduler", "Queues", queuesPage],
  ["/cluster/nodes", "Nodes", nodesPage],
];
const REFRESH_MILLIS = 2000;
const main = document.querySelector("main");
/** Aborted when the page is left. */
let visit = new AbortController();

async function request(path, token, options) {
  const response = await fetch(`/api/${path}`, { headers: { authorization: `Bearer ${token}` }, ...options });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: response.statusText }));
  throw Object.assign(new Error(error), { status: response.status });
}

function setTrouble(text) {
  Object.assign(document.getElementById("trouble"), { hidden: !text, textContent: text });
}

function signOut(why) {
  localStorage.removeItem("session");
  render(why);
}

function go(address) {
  history.pushState(null, "", address);
  render();
}

/** What a page works with. */
function newView({ token }, signal) {
  let wake = () => {};
  let isStale = false;
  const view = {
    signal,
    go,
    request: (path, method) => request(path, token, { method, signal }),
    get: async (path) => (await view.request(path)).json(),
    mount(title, ...content) {
      document.title = `${title} · ryarn`;
      main.replaceChildren(...content);
    },
    refresh() {
      isStale = true;
      wake();
    },
    /** Calls `update` again and again, while the page is in view. */
    async poll(update) {
      while (!signal.aborted) {
        isStale = false;
        try {
          await update();
          setTrouble("");
          main.ariaBusy = "false";
        } catch (error) {
          if (signal.aborted) return;
          if (error.status === 401) return signOut(error.message);
          if (error.status < 500) return main.replaceChildren(h("section.card", h("p.empty", error.message)));
          setTrouble(`This page is out of date, and keeps trying: ${error.message}`);
        }
        if (isStale) continue;
        await new Promise((resolve) => {
          wake = resolve;
          setTimeout(() => document.hidden || resolve(), REFRESH_MILLIS);
        });
      }
    },
  };
  document.addEventListener("visibilitychange", view.refresh, { signal });
  return view;
}

function signInPage(why) {
  document.title = "Sign in · ryarn";
  const steps = [h("p", "Run this where you run jobs, and open the link that it prints."), h("pre", "ryarn ui")];
  main.replaceChildren(h("section.card.sign-in", h("h1", "Sign in"), why && h("p.note.waiting", why), steps));
  main.ariaBusy = "false";
}

function render(whySignedOut) {
  visit.abort();
  visit = new AbortController();
  tip();
  setTrouble("");
  const [session, path] = [JSON.parse(localStorage.getItem("session")), location.pathname.replace(/\/$/, "")];
  const application = path.match(/^\/cluster\/app\/(\w+)$/)?.[1];
  const [current, , page] = PAGES.find(([start]) => start === (application ? "/cluster/apps" : path)) ?? PAGES[0];
  const link = ([href, title]) => h("a", { href, "aria-current": href === current && "page" }, title);
  show(document.querySelector("nav"), session && PAGES.map(link));
  show(document.getElementById("user"), session?.user);
  document.getElementById("sign-out").hidden = !session;
  main.ariaBusy = "true";
  if (!session) signInPage(whySignedOut);
  else if (application) applicationPage(newView(session, visit.signal), application);
  else page(newView(session, visit.signal));
}

/** A link's ticket is in its fragment, which browsers send to no server. */
async function arrive() {
  const ticket = location.hash.slice(1);
  if (!ticket) return render();
  history.replaceState(null, "", here({}));
  try {
    localStorage.setItem("session", await (await request("session", ticket, { method: "POST" })).text());
    render();
  } catch (error) {
    render(error.message);
  }
}

addEventListener("click", (event) => {
  const link = event.target.closest("a[href]:not([target])");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(link.href);
});
addEventListener("popstate", arrive);
addEventListener("storage", () => render());
document.getElementById("sign-out").onclick = () => signOut();
arrive();
