#!/bin/sh
# usage: job.sh RECORD NAME SECONDS CODES
# Each run draws a token. It shows in the record, in both outputs and, below CODES, in the exit code.
read -r token < /proc/sys/kernel/random/uuid
read -r input < input.txt
code=$((0x${token%%-*} % $4))

read -r time _ < /proc/uptime
echo "start $2 $token $time $code $PWD" >> "$1"
[ "$3" = 0 ] || sleep "$3"
until echo "$token $input" > "$2.result"; do sleep 0.1; done
until echo "$token $input"; do sleep 0.1; done
read -r time _ < /proc/uptime
echo "end $2 $token $time" >> "$1"
exit "$code"
