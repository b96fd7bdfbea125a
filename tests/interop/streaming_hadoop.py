"""Real Hadoop Streaming and SequenceFiles, served by one JVM that starts when first needed."""

import subprocess
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from harness import process
from harness.peers import hadoop
from harness.process import Argument, Failure

SOURCE = Path(__file__).with_name("StreamingDriver.java")
PROVIDERS = "META-INF/services/org.apache.hadoop.mapreduce.protocol.ClientProtocolProvider"
SETTINGS = {
    "mapreduce.client.progressmonitor.pollinterval": 20,
    "mapreduce.client.completion.pollinterval": 20,
    "mapreduce.task.io.sort.mb": 8,
}


class Driver(ExitStack):
    @cached_property
    def _started(self) -> tuple[subprocess.Popen[str], Path]:
        client = self.enter_context(hadoop.local_runner(SETTINGS))
        home = client.home
        compiler = "jdk.compiler/com.sun.tools.javac.Main"
        options: list[Argument] = ["-proc:none", "-encoding", "UTF-8", "-d", home]
        process.run([*client.java("-m", compiler), *options, SOURCE])
        (home / PROVIDERS).parent.mkdir(parents=True)
        (home / PROVIDERS).write_text("StreamingDriver$Runner\n")
        jvm = subprocess.Popen(
            client.java("-Dfile.encoding=UTF-8", SOURCE.stem),
            cwd=home,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.enter_context((home / "log").open("w")),
            text=True,
        )
        return self.enter_context(jvm), home

    def call(self, command: str, *words: Argument, status: int = 0) -> str:
        """Runs one of the driver's commands, which must end with `status`."""
        jvm, home = self._started
        assert jvm.stdin and jvm.stdout
        line = " ".join(quote(str(word)) for word in (command, home / "answer", *words))
        print(line, file=jvm.stdin, flush=True)
        ended = jvm.stdout.readline().strip()
        if ended != str(status):
            log = (home / "log").read_text(errors="replace")[-5000:]
            raise Failure(f"Hadoop's {command} ended with {ended or 'the JVM'}:\n{log}")
        return (home / "answer").read_text()
