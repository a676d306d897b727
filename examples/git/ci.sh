#!/bin/sh
# A CI job. Set ROTA_URL and ENGINE_URL for each environment; with "plan", nothing is written.
set -eu
cd "$(dirname "$0")"

rota validate workflows
if [ "${1:-}" = plan ]; then
    rota apply workflows --dry-run
else
    rota apply workflows
fi
