#!/bin/sh
# usage: play.sh SCRIPT.serv [SAVE]
# One all-AI Freeciv server, on loopback and unannounced. Its saves go to ./out.
set -eu
script=$1
shift
if [ $# -gt 0 ]; then set -- --file "$1"; fi

port=$(python3 -c '
import socket
with socket.create_server(("127.0.0.1", 0)) as server:
    print(server.getsockname()[1])')

mkdir -p out
set -- env HOME="$PWD/out" /usr/games/freeciv-server --bind 127.0.0.1 --port "$port" \
    --Announce none --exit-on-end --saves out --read "$script" "$@"

# The server refuses to run as root.
if [ "$(id -u)" = 0 ]; then
    chown nobody out
    set -- setpriv --reuid=nobody --regid=nogroup --clear-groups "$@"
fi
exec "$@"
