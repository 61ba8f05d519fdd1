#!/bin/sh
# Fails if the checkout's exported Go API is incompatible with the last release's.
set -eu
cd "$(dirname "$0")/../.."

release=$(sed -n 's/^const LastRelease = "\(.*\)"$/\1/p' hack/cluster/release.go)
if ! git cat-file -e "$release^{commit}" 2>/dev/null; then
	echo "Comparing the Go API needs commit $release, which the clone lacks; run \"git fetch --unshallow\"." >&2
	exit 1
fi

# At a fixed path, what is compiled stays in Go's cache.
released=$PWD/bin/release-$release
rm -rf "$released"
mkdir -p "$released"
trap 'rm -rf "$released"' EXIT
git archive "$release" | tar -xf - -C "$released"
go run -C hack/apidiff . "$released" "$PWD"
