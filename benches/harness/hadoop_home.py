"""A folder from `ryarn hadoop-home`, used as after `. DIR/env.sh`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import process
from harness.process import Argument, Finished
from harness.ryarn import Ryarn


@dataclass(frozen=True)
class HadoopHome:
    folder: Path
    env: Mapping[str, str]

    def run(self, *argv: Argument, cwd: Path | None = None, check: bool = True) -> Finished:
        return process.run(argv, env=self.env, cwd=cwd, check=check)


def write(
    ryarn: Ryarn, folder: Path, *options: Argument, launcher: Sequence[str] = ()
) -> HadoopHome:
    """The home is left to remember the cluster: its environment does not name one."""
    env = ryarn.environment()
    process.run([*launcher, ryarn.executable, "hadoop-home", folder, *options], env=env)
    env.pop("RYARN_CONFIG", None)
    sourced = process.run(["sh", "-c", '. "$0" && env -0', folder / "env.sh"], env=env).stdout
    return HadoopHome(folder, dict(entry.split("=", 1) for entry in sourced.split("\0")[:-1]))
