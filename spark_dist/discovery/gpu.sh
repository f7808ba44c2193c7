#!/bin/sh
# Tells Spark this host's NVIDIA GPUs: those in CUDA_VISIBLE_DEVICES if it is set, else all.
set -eu
found="${CUDA_VISIBLE_DEVICES-$(nvidia-smi --query-gpu=index --format=csv,noheader)}"
addresses="$(echo "$found" | tr ', ' '\n\n' | sed -n 's/^[A-Za-z0-9].*/"&"/p' | paste -sd, -)"
echo "{\"name\": \"gpu\", \"addresses\": [$addresses]}"
