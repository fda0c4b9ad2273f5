#!/bin/bash
# Runs a test on the facade, on a shared-memory device of its own.
# usage: run.sh PRELOAD RDMAPMD-RUN COMMAND...
LD_PRELOAD=$1 exec "$2" --device "shm,name=test$$" "${@:3}"
