#!/bin/sh
# Tells Spark this host's Ascend NPUs: those in ASCEND_RT_VISIBLE_DEVICES if it is set, else all.
set -eu
if [ -n "${ASCEND_RT_VISIBLE_DEVICES+set}" ]; then
  found="$ASCEND_RT_VISIBLE_DEVICES"
else
  chips="$(npu-smi info -m)"
  # The third column is the chip's logical id. Management chips have none.
  found="$(echo "$chips" | awk '$3 ~ /^[0-9]+$/ { print $3 }')"
fi
addresses="$(echo "$found" | tr ', ' '\n\n' | sed -n 's/^[0-9][0-9]*$/"&"/p' | paste -sd, -)"
echo "{\"name\": \"npu\", \"addresses\": [$addresses]}"
