#!/usr/bin/env bash
# Makes a private folder with a certificate and Dask's settings. Whoever can read it can run code on the cluster.
#
#   deploy/tls.sh FOLDER [ITS PATH ON THE CLUSTER]
#   export DASK_CONFIG=FOLDER    # for the scheduler, each worker and the client
set -euo pipefail
umask 077
folder=${1:?usage: tls.sh FOLDER [ITS PATH ON THE CLUSTER]}
mkdir "$folder"
seen=${2:-$(cd "$folder" && pwd)}
seen=${seen//\'/\'\'}

# The certificate is its own authority, so the cluster trusts the holders of this key and nobody else.
said=$(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 365 -subj /CN=peakscale \
  -keyout "$folder/key.pem" -out "$folder/cert.pem" 2>&1) || { echo "$said" >&2; exit 1; }
cp "$(dirname "$0")/dask.yaml" "$folder/dask.yaml"
cat > "$folder/tls.yaml" <<YAML
distributed:
  comm:
    tls:
      ca-file: '$seen/cert.pem'
      scheduler: {cert: '$seen/cert.pem', key: '$seen/key.pem'}
      worker: {cert: '$seen/cert.pem', key: '$seen/key.pem'}
      client: {cert: '$seen/cert.pem', key: '$seen/key.pem'}
YAML
