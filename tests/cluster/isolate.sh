#!/bin/sh
# Runs a command that starts Ray, isolated from every network: isolate.sh COMMAND...
#
# Ray looks for cloud metadata and outside addresses as it starts, so all of it runs in a network namespace that has
# only loopback. The PID namespace ensures that no process outlives the command.
set -eu

as_user=
[ "$(id -u)" = 0 ] || as_user="--map-current-user --keep-caps"
isolate="unshare $as_user --net --pid --fork --kill-child --mount-proc"
if ! $isolate true; then
    echo "This needs a network namespace, which this system refused. Ray was not started." >&2
    exit 1
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'exit 1' INT TERM
: >"$scratch/ray_bootstrap_config.yaml"
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token

# shellcheck disable=SC2016  # the inner shell expands its own arguments
HOME=$scratch RAY_TMPDIR=$scratch RAY_USAGE_STATS_ENABLED=0 CLUSTER_TESTS=isolated PATH=$PATH:/usr/sbin:/sbin \
    $isolate sh -c 'ip link set lo up && "$@"; exit' sh "$@"
