#!/usr/bin/env bash
# Sourced by the other scripts here: a throwaway broker on the disk of $PERF_DIR.

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
if [[ -z ${RINGMQ:-} ]]; then
  cargo build --quiet --release --manifest-path "$root/Cargo.toml"
  RINGMQ=$root/target/release/ringmq
fi
scratch=$(mktemp -d "${PERF_DIR:-$root/target}/perf-XXXXXX")
broker=

# start_broker [SERVE_FLAG...]: sets $broker to its process id and $ready to its first line, and exports RINGMQ_ADDR.
start_broker() {
  exec 3< <(exec "$RINGMQ" serve --log warn --listen 127.0.0.1:0 --data-dir "$scratch/data" "$@")
  broker=$!
  read -r ready <&3
  RINGMQ_ADDR=$(grep -oP 'native=\K\S+' <<<"$ready")
  export RINGMQ_ADDR
}

# stop_broker SIGNAL: keeps its data.
stop_broker() {
  if [[ -n $broker ]]; then
    kill -s "$1" "$broker"
    wait "$broker" 2>/dev/null || true
    broker=
  fi
}

# Syncs, so that the file system frees the space now and not during the next measurement.
remove_data() {
  rm -rf "$scratch/data"
  sync --file-system "$scratch"
}

trap 'stop_broker KILL; rm -rf "$scratch"' EXIT
