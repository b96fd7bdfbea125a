# For tests that need a kernel of their own: a qemu guest with Debian's. Needs root on Debian 12, to install qemu.
guest_tools=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

# Enters a temporary folder, with the kernel in `boot/` and the start of a guest's files in `root/`.
prepare_guest() {
  [[ $(uname -m) == x86_64 ]] || { echo "the guest is x86-64, and this machine's ryarn is not" >&2; exit 1; }
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends --no-upgrade \
    busybox-static qemu-system-x86 "$@" >/dev/null

  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  cd "$work"

  # Unpacked rather than installed, which would build this machine an initramfs.
  kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ { print $2; exit }')
  apt-get download -qq -o APT::Sandbox::User=root "$kernel"
  dpkg-deb --fsys-tarfile ./*.deb | tar -x --wildcards './boot/vmlinuz-*'

  mkdir -p root/{bin,dev,etc,proc,sys,tmp}
  cp /bin/busybox root/bin/
  cp "$guest_tools/checks.sh" root/
}

# Gives the guest the shared libraries of these programs, and the loader's list of where they are.
add_libraries() {
  ldd "$@" | grep -oE '\s/[^ ]+' | sort -u | xargs cp -L --parents -t root /etc/ld.so.cache
}

# Takes the kernel's arguments, then qemu's. The file `disk` is the guest's disk. It must print "all passed".
boot_guest() {
  timeout 900 qemu-system-x86_64 -accel tcg -cpu max -m 768 -nodefaults -display none -no-reboot \
    -kernel boot/vmlinuz-* -append "console=null panic=-1 mitigations=off $1" "${@:2}" \
    -drive file=disk,format=raw,if=none,id=disk,cache=unsafe -device nvme,drive=disk,serial=1 \
    -serial stdio </dev/null | tee report
  grep -q '^all passed' report
}
