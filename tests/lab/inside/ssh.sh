#!/bin/bash -e
# Stands in for ssh to the hosts h1 to h4 of fabric.sh: it runs the command as a plain user who has that host's rails.
while [[ $1 != h[1-4] ]]; do shift; done
config=$(mktemp -d)
chmod 755 "$config"
printf 'run.deadline = 200\nnics.fabric = ["rxe%s_*"]\n' "${1#h}" >"$config/config.toml"
exec unshare --mount --uts bash -ec "hostname $1; mount --bind $config /etc/hostcheck; ulimit -l 8192
    exec setpriv --reuid plain --regid plain --init-groups env HOME=/home/plain ${*:2}"
