#!/usr/bin/env bash
# Builds, tests and runs the word count of docs/jobs.md in a fresh crate outside the checkout.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
crate=$(mktemp -d)
trap 'rm -rf "$crate"' EXIT

block() { sed -n "/^\`\`\`$1\$/,/^\`\`\`\$/{//!p}" "$root/docs/jobs.md"; }

cargo build --quiet --manifest-path "$root/Cargo.toml"
target=${CARGO_TARGET_DIR:-$root/target}
cd "$crate"
cargo init --quiet --vcs none --name my-job
sed -i '/^\[dependencies\]$/d' Cargo.toml
block toml | sed "s|/path/to/ryarn|$root|" >>Cargo.toml
block rust >src/main.rs
# The checkout's versions and build folder, so that little is built twice.
cp "$root/Cargo.lock" .
export CARGO_TARGET_DIR=$target CARGO_PROFILE_DEV_DEBUG=false
cargo test --quiet
cargo build --quiet

printf 'to be\r\nor not to be' >input.txt
env -u RYARN_CONFIG XDG_CONFIG_HOME="$crate" "$target/debug/ryarn" mr exec "$target/debug/my-job" input.txt counts
diff <(printf 'be\t2\nnot\t1\nor\t1\nto\t2\n') counts/part-r-00000
echo "The guide's job works."
