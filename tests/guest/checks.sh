# What the cases in a guest check with. For busybox's shell.
begin() { echo "$(cut -d' ' -f1 /proc/uptime) s: $*"; }
fail() { echo "FAILED: $*"; exit 1; }
says() { grep -q -- "$2" "$1" || fail "$1 lacks: $2"; }
is() { [ "$1" = "$2" ] || fail "got '$1', expected '$2'"; }

await() {
  for _ in $(seq 600); do
    if eval "$1"; then return; fi
    sleep 0.2
  done
  fail "gave up waiting for: $1"
}
