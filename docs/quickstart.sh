#!/usr/bin/env bash
# The whole job against the sandbox, in ./quickstart: no key, no model, no download.
set -euo pipefail
mkdir -p quickstart
cd quickstart

rm -f sandbox.json
candidate-data sandbox --test-out test-set --json >sandbox.json &
sandbox=$!
trap 'kill $sandbox' EXIT
until [ -s sandbox.json ]; do
  kill -0 $sandbox
  sleep 0.2
done

cat >candidate-data.toml <<TOML
[crawl]
endpoint = "$(python -c 'import json; print(json.load(open("sandbox.json"))["endpoint"])')"
calls_per_hour = 3600000

[dedup]
embed = "none"

[train]
embed = "none"
TOML

step() {
  echo
  echo "\$ candidate-data $*"
  candidate-data "$@"
}
step crawl
step dedup --test test-set
step train --epochs 12
step export handoff
step report

echo
echo "Next: cd quickstart && ../.venv/bin/candidate-data review"
