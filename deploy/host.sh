#!/usr/bin/env bash
# Runs Dask on one host of a cluster, over TLS. Further arguments go to Dask.
#
#   deploy/host.sh scheduler THIS_HOST
#   deploy/host.sh worker SCHEDULER_HOST [--nworkers 8 --memory-limit 4GB]
set -euo pipefail
: "${DASK_CONFIG:?must name the folder that deploy/tls.sh made}"
role=${1:-} host=${2:?usage: host.sh scheduler THIS_HOST, or host.sh worker SCHEDULER_HOST}
shift 2
no_pages=(--no-dashboard --dashboard-address 127.0.0.1:0)
# To Dask, -1 workers is one per granted core. nproc would obey OMP_NUM_THREADS, which is often 1.
case $role in
  scheduler) exec dask scheduler --protocol tls --host "$host" --port 8786 "${no_pages[@]}" "$@" ;;
  worker) exec dask worker "tls://$host:8786" --nworkers -1 --nthreads 1 "${no_pages[@]}" "$@" ;;
  *) echo "the role is scheduler or worker, not $role" >&2; exit 2 ;;
esac
