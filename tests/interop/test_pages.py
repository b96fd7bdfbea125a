"""The web pages in headless Chromium. With RYARN_SCREENSHOTS=DIR, the long case saves pictures."""

import json
import os
import re
import time
import tomllib
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest

from harness import process, standbys
from harness.cache import cached
from harness.peers import chromium, etcd
from harness.ryarn import configure
from test_frameworks import install_grpcurl

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>'

# Inputs are equally long, so maps take them in order. The first try of "fails" fails, and that of
# "slows" never ends.
MAPPER = """
read kind seconds
if [ $kind != works ] && mkdir "$TRIED/$kind" 2>/dev/null; then
  [ $kind = slows ] && sleep 600
  sleep 0.6; echo 'the input is damaged' >&2; exit 1
fi
sleep $seconds; echo $kind
"""

QUEUES = """
[[queue]]
name = "prod"
guarantee = "60%"

[[queue]]
name = "lab"
guarantee = "40%"
maximum = "80%"

[[queue]]
name = "lab.training"
guarantee = "30%"
order = "fifo"

[[queue]]
name = "lab.adhoc"
default_for = ["*"]
"""


@pytest.fixture
def browser():
    with chromium.start() as browser:
        yield browser
        assert browser.errors == []


def get(origin: str, path: str, token: str) -> tuple[int, str]:
    with closing(HTTPConnection(origin.removeprefix("http://"))) as connection:
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
        answer = connection.getresponse()
        return answer.status, answer.read().decode()


def test_a_user_signs_in_finds_a_run_follows_its_logs_and_kills_it(ryarn, browser, tmp_path):
    gate = tmp_path / "gate"
    script = f'echo "$0"; until [ -e {gate} ]; do sleep 0.05; done; echo café; sleep 600'
    with ryarn.cluster(1) as client:
        client.run("--name", "other", "true")
        client.run("--detach", "--name", MARKUP, "sh", "-c", script, MARKUP)
        link = client.command("ui").stdout.strip()
        origin, ticket = link.split("/cluster#")

        browser.open(origin)
        assert "ryarn ui" in browser.text() and "other" not in browser.text()
        browser.open(link)
        assert browser.evaluate("location.href") == f"{origin}/cluster"
        for page, words in ("Nodes", "node-1"), ("Queues", "default"), ("Applications", "other"):
            browser.click(page)
            browser.wait_for(f"document.title.startsWith('{page}')")
            browser.wait_for_text(words)
        browser.evaluate("document.querySelector('input').focus()")
        browser.call("Input.insertText", text="ONERROR")
        browser.wait_for("document.querySelectorAll('tbody tr').length === 1")

        browser.click(MARKUP)
        browser.wait_for("document.querySelector('.legend')?.innerText.includes('rank')")
        assert browser.text("h1") == MARKUP
        browser.click("Logs")
        browser.wait_for(
            f"document.querySelector('.logs').innerText.includes({json.dumps(MARKUP)})"
        )
        gate.touch()
        browser.wait_for_text("café")
        assert browser.evaluate("document.querySelectorAll('main img, main script').length") == 0
        browser.click("Kill")
        browser.wait_for_text("killed by")

        browser.click("Sign out")
        browser.open(link)
        assert "used already" in browser.text()
        assert all(url.startswith((origin, "about:")) for url in browser.requests)
        assert not any(ticket in url for url in browser.requests)


@pytest.mark.full
def test_a_straggler_its_backup_and_a_retry_stand_out(ryarn, browser, tmp_path):
    def picture(name: str) -> None:
        if folder := os.environ.get("RYARN_SCREENSHOTS"):
            browser.wait_for("document.getAnimations().length === 0")
            browser.screenshot(Path(folder, f"{name}.png"))

    (tmp_path / "in").mkdir()
    (tmp_path / "sessions.sh").write_text(MAPPER)
    for number in range(22):
        kind = {8: "fails", 19: "slows"}.get(number, "works")
        (tmp_path / "in" / f"{number:02}").write_text(f"{kind} {0.8 + number * 7 % 5 / 10:.1f}\n")
    with ryarn.cluster(3, node={"memory": "4g", "vcores": 2}) as client:
        (client.config.parent / "queues.toml").write_text(QUEUES)
        client.command("queue", "reload")
        # With the executable in every node's cache, they all begin together.
        client.run("-n", "3", "--per-node=1", "--file", client.executable, "sleep", "0.5")
        browser.open(client.command("ui").stdout.strip())
        origin = browser.evaluate("location.origin")
        client.mr(
            *("streaming", "-D", "mapreduce.job.name=Sessions by day"),
            *("-D", "mapreduce.job.queuename=prod"),
            *("-files", tmp_path / "sessions.sh", "-cmdenv", f"TRIED={tmp_path}"),
            *("-mapper", "sh sessions.sh", "-numReduceTasks", "3"),
            *("-reducer", "sh -c 'sleep 0.9; uniq -c'"),
            *("-input", tmp_path / "in", "-output", tmp_path / "out"),
        )
        browser.click("Sessions by day")
        browser.wait_for_text("Backup")
        rows = [row.split("\t") for row in browser.text(".notable tbody").splitlines()]
        failed, slow, backed_up, retried = (
            {name for name, marks, *_ in rows if mark in marks}
            for mark in ("Failed", "Straggler", "Backup", "Retry")
        )
        assert len(failed) == 1 and failed <= retried and backed_up and backed_up <= slow, rows
        browser.resize(1280, browser.evaluate("document.body.offsetHeight"))
        picture("timeline")
        browser.resize(1280, 900)

        box = browser.evaluate("document.querySelector('canvas').getBoundingClientRect().toJSON()")
        browser.drag(box["x"] + 600, box["x"] + 1000, box["y"] + 5)
        tips = []
        for y in range(int(box["bottom"]), int(box["top"]) + 30, -10):
            browser.hover(box["x"] + 400, y)
            tips.append(browser.text("#tip"))
        assert any(tip.startswith("master") and " on node-" in tip for tip in tips), tips
        picture("zoomed")
        browser.click("Show all")
        browser.evaluate("document.querySelector('.notable a').click()")
        browser.wait_for("document.querySelector('.logs')?.innerText.includes('input is damaged')")
        picture("logs")
        browser.click("Counters")
        browser.wait_for_text("Failed map tasks")
        picture("counters")

        client.run("--detach", "--queue=lab.training", "--name=Train", "-n", "9", "sleep", "600")
        while "maximum" not in client.command("app", "list", "--json").stdout:
            time.sleep(0.1)
        for path, words in ("", "Train"), ("apps", "Train"), ("scheduler", "80%"), ("nodes", "GiB"):
            browser.open(f"{origin}/cluster/{path}")
            assert words in browser.text()
            picture(path or "overview")
        browser.click("Applications")
        browser.click("Train")
        browser.wait_for("document.querySelector('.note.waiting')?.innerText.includes('maximum')")
        dark = [{"name": "prefers-color-scheme", "value": "dark"}]
        browser.call("Emulation.setEmulatedMedia", features=dark)
        browser.open(browser.evaluate("location.href"))
        picture("waiting")


@pytest.mark.full
def test_a_timeline_in_a_remote_file_area_goes_on_under_the_next_leader(ryarn, browser, store):
    with etcd.start(1) as server, standbys.prepare(ryarn) as pair:
        pair.use(server)
        pair.env |= store.env
        for manager in standbys.MANAGERS:
            settings = {"file_area": f"{store.url}files", "web_listen": "127.0.0.1:0"}
            configure(pair.config(manager), settings)
        pair.start()
        gate = pair.home / "gate"
        script = f"mkdir {gate}.tried && exit 1; until [ -e {gate} ]; do sleep 0.05; done"
        run = pair.spawn("run", "run", "--name=Twice", "--retries=1", "sh", "-c", script)

        def show_run() -> None:
            browser.open(pair.client.command("ui").stdout.strip())
            browser.click("Twice")
            browser.wait_for("/Failed.*Retry/s.test(document.querySelector('.notable')?.innerText)")

        show_run()
        standby = re.search(r'url="(.*)"', pair.managers[1].output())[1]
        token = pair.client.command("user", "add", "prometheus", "--metrics").stdout.strip()
        assert get(standby, "/cluster", token)[0] == 503
        assert "\nryarn_resourcemanager_active 0\n" in get(standby, "/metrics", token)[1]

        pair.managers[0].process.terminate()
        pair.managers[1].wait_until(lambda: get(standby, "/cluster", token)[0] == 200)
        gate.touch()
        assert run.process.wait(120) == 0, run.output()
        show_run()
        browser.wait_for("/Retry.*succeeded/.test(document.querySelector('.notable').innerText)")
        assert len(store.files("files/timelines")) == 1


@pytest.mark.full
def test_a_masters_own_page_is_linked_only_if_it_is_on_the_web(cluster, browser):
    settings = tomllib.loads(cluster.config.read_text())
    program = cached("grpcurl", install_grpcurl) / "bin" / "grpcurl"

    def call(token: str, method: str, request: dict) -> dict:
        argv = [program, "-cacert", cluster.config.parent / "keys" / "ca.crt"]
        argv += ["-authority", "resourcemanager.ryarn", "-H", "ryarn-protocol: 1"]
        argv += ["-H", f"authorization: Bearer {token}", "-d", json.dumps(request)]
        answer = process.run([*argv, settings["resourcemanager"], f"ryarn.v1.{method}"])
        return json.loads(answer.stdout)

    for url, is_linked in ("http://127.0.0.1:9/jobs", True), ("javascript:alert(1)", False):
        submission = {"id": call(settings["token"], "ClientService/NewApplication", {})["id"]}
        master = call(settings["token"], "ClientService/Submit", submission | {"unmanaged": True})
        outcome = {"status": "FINAL_STATUS_SUCCEEDED", "report": {"trackingUrl": url}}
        call(master["masterToken"], "MasterService/Unregister", outcome)
        browser.open(cluster.command("ui", cluster.applications()[-1]["id"]).stdout.strip())
        links = "[...document.querySelectorAll('a[target]')].map(it => [it.href, it.rel])"
        assert browser.evaluate(links) == ([[url, "noopener noreferrer"]] if is_linked else [])
