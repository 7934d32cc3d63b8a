#!/bin/sh
# usage: job.sh RECORD NAME SECONDS CODES
# Each run draws a token. It shows in the record and in both outputs. One run in five also derives its exit code
# from it, below CODES. The others succeed, since failures in a row would end their bundle.
# A job that runs in place, without a sandbox, writes no outputs.
read -r token < /proc/sys/kernel/random/uuid
draw=$((0x${token%%-*}))
code=$((draw % 5 ? 0 : draw / 5 % $4))

read -r time _ < /proc/uptime
echo "start $2 $token $time $code $_CONDOR_SCRATCH_DIR" >> "$1"
[ "$3" = 0 ] || sleep "$3"
if [ "$PWD" = "$_CONDOR_SCRATCH_DIR" ]; then
    read -r input < input.txt
    until echo "$token $input" > "$2.result"; do sleep 0.1; done
    until echo "$token $input"; do sleep 0.1; done
fi
read -r time _ < /proc/uptime
echo "end $2 $token $time" >> "$1"
exit "$code"
