#!/usr/bin/env bash
# Runs a peakscale command on a Dask cluster with one worker per task. Near the time limit it goes back
# into the queue, and then resumes.
#
#   export DASK_CONFIG=~/peakscale-tls    # made once by deploy/tls.sh, on a disk that the nodes share
#   sbatch --ntasks 64 --time 4:00:00 deploy/slurm/peakscale.sbatch fit /data/rows -o /scratch/run
#
#SBATCH --job-name peakscale
#SBATCH --ntasks 8
#SBATCH --mem-per-cpu 2G
#SBATCH --time 1:00:00
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --signal B:USR1@90
#SBATCH --open-mode append
set -euo pipefail
: "${DASK_CONFIG:?must name the folder that deploy/tls.sh made}"
most_restarts=20  # A task longer than the time limit would never finish.
restarts=${SLURM_RESTART_COUNT:-0}
threads=${SLURM_CPUS_PER_TASK:-1}
memory=auto
[[ -z ${SLURM_MEM_PER_CPU:-} ]] || memory=$((SLURM_MEM_PER_CPU * threads))MiB
address=$DASK_CONFIG/scheduler-$SLURM_JOB_ID-$restarts.json
no_pages=(--no-dashboard --dashboard-address 127.0.0.1:0)

requeue() {
  kill "$client" && wait "$client" && exit 0  # It may just have finished.
  if ((restarts >= most_restarts)); then
    echo "Out of time $((restarts + 1)) times. Submit again, with a longer --time." >&2
    exit 1
  fi
  echo "Near the time limit: back into the queue."
  rm -f "$address"
  scontrol requeue "$SLURM_JOB_ID"
  exit 0
}

stop_cluster() {
  kill "$scheduler" 2>/dev/null || true  # It tells its workers to leave.
  timeout 15 tail --pid "$workers" -f /dev/null || kill "$workers" || true
  rm -f "$address"
}

export DASK_LOGGING__DISTRIBUTED=error
dask scheduler --protocol tls --host "$(hostname)" --port 0 --scheduler-file "$address" "${no_pages[@]}" &
scheduler=$!
srun --cpus-per-task "$threads" --kill-on-bad-exit=0 --wait 0 --no-kill \
  dask worker --scheduler-file "$address" --nthreads "$threads" --memory-limit "$memory" "${no_pages[@]}" &
workers=$!
trap stop_cluster EXIT
peakscale "$@" --scheduler-file "$address" &
client=$!
trap requeue USR1
wait "$client"
