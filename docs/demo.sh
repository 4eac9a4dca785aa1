#!/bin/sh
# Builds spool and shows its main job in a temporary folder. SPOOL names a binary to use instead of building one.
set -eu
if [ -z "${SPOOL:-}" ]; then
    cd "$(dirname "$0")/.."
    cargo build --locked
    SPOOL=$(cd "${CARGO_TARGET_DIR:-target}/debug" && pwd)/spool
fi
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
export SPOOL_DIR="$folder/spool"
unset SPOOL_QUEUE

spool() { "$SPOOL" "$@"; }
say() { printf '\n# %s\n' "$1"; }
# Shows a command, runs it, and stops the demonstration unless it exits as expected.
step() {
    printf '$ %s\n' "$2"
    code=0
    eval "$2" < /dev/null 2>&1 || code=$?
    [ "$code" = 0 ] || echo "(exit $code)"
    [ "$code" = "$1" ]
}

# The endpoint is a script, so that nothing else has to be installed. Exit 75 means "down", and 65 "bad event".
cat > endpoint <<'END'
[ -e up ] || { echo 'the warehouse is offline' >&2; exit 75; }
read -r order
case $order in *'"total":-'*) echo 'a total cannot be negative' >&2; exit 65 ;; esac
echo "$order" >> received
END
spool init 2> /dev/null
printf '[defaults]\nto = "exec:sh endpoint"\n' > spool/spool.toml
printf '{"order":%s,"total":%s}\n' 1 30 2 -5 3 12 > orders.jsonl

say 'Three orders come in while the endpoint is down. Exit 0 means that they are on the disk.'
step 0 'spool enqueue orders.jsonl'
step 75 'spool forward'
step 0 'spool status --table'
say 'The endpoint is back. The backlog goes out in order, and only the bad order dies.'
step 0 'touch up'
step 65 'spool forward'
step 0 'cat received'
say 'The dead letter has the answer beside it.'
step 0 'spool dlq inspect --table'
step 0 'spool dlq purge --code exit:65 --json'
step 0 'spool status --table'
