#!/usr/bin/env bash
# Installs peakscale from the folder SOURCE into a new environment at PREFIX, and compiles its kernels.
set -euo pipefail
source=${1:?usage: install.sh SOURCE PREFIX} prefix=${2:?}
copy=$(mktemp -d)  # A build writes into its folder.
trap 'rm -rf "$copy"' EXIT
cp -r "$source"/{api,algorithms,pipeline,pyproject.toml,README.md,LICENSE} "$copy"

python3 -m venv "$prefix"
"$prefix/bin/pip" install --quiet --no-cache-dir "$copy[s3]"
install "$source/deploy/container/with-kernels" "$prefix/bin"

# Compiling runs the kernels, so a level that this machine lacks is left to compile on first use.
for level in $("$prefix/bin/with-kernels" --levels); do
  PEAKSCALE_CPU=$level "$prefix/bin/with-kernels" "$prefix/bin/python" "$source/deploy/container/compile.py"
done
# numba reads no cache that it cannot write.
find "$prefix/kernels" -type d -exec chmod 777 {} + -o -exec chmod 666 {} +
