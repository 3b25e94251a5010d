#!/usr/bin/env bash
# pack.sh ROTA TESTS: writes the guest's whole file system to stdout, as an initramfs.
set -euo pipefail
rota=$1
tests=$2
here=$(dirname "$0")
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"

mkdir -p "$root"/{bin,dev,etc,proc,sys,tmp} "$root/$(dirname "$rota")"
cp "$(command -v busybox)" "$(command -v bash)" "$here/nvidia-smi" "$root/bin"
cp "$here/init" "$root"
# The tests know the binary by the path that it was built at.
strip -o "$root/$rota" "$rota"
strip -o "$root/bin/tests" "$tests"
for library in $(ldd "$rota" "$tests" "$root/bin/bash" | grep -o '/[^ ]*\.so[^ ]*' | sort -u); do
    install -D "$library" "$root/$library"
done
printf 'root:x:0:0::/tmp:/bin/sh\nann:x:1000:1000::/tmp:/bin/sh\n' >"$root/etc/passwd"
printf 'root:x:0:\nann:x:1000:\n' >"$root/etc/group"
chmod -R a+rX "$root"
cd "$root"
find . | busybox cpio -o -H newc 2>/dev/null
