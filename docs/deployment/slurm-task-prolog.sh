#!/usr/bin/env bash
# Slurm's TaskProlog: puts every task that has a GPU under warpshim, with the part of it that --gres=shard asked for.
# Slurm reads what this prints, and fails the task if it fails.
set -euo pipefail

# Where the node has the library, and gres.conf's count of shards over its count of GPUs.
library=/usr/local/bin/libwarpshim.so
shards_per_gpu=8

# A job inherits the variables of the one that submitted it, and a step those of its batch script.
echo "unset _WARPSHIM_TREE"
[[ -z ${_WARPSHIM_SHARDS:-} ]] || printf 'unset %s\n' _WARPSHIM_SHARDS WARPSHIM_MEMORY_LIMIT WARPSHIM_WEIGHT

[[ -n ${CUDA_VISIBLE_DEVICES:-} && -r $library ]] || exit 0
[[ ${LD_PRELOAD:-} == *libwarpshim* ]] || echo "export LD_PRELOAD=$library${LD_PRELOAD:+:$LD_PRELOAD}"

IFS=, read -ra gpus <<<"$CUDA_VISIBLE_DEVICES"
shards=${SLURM_SHARDS_ON_NODE:-0}
all=$((shards_per_gpu * ${#gpus[@]}))
if [[ $shards =~ ^[1-9][0-9]*$ ]] && ((shards < all)); then
    hundredths=$((shards * 10000 / all))
    echo "export _WARPSHIM_SHARDS=$shards"
    printf 'export WARPSHIM_MEMORY_LIMIT=%d.%02d%%\n' $((hundredths / 100)) $((hundredths % 100))
    echo "export WARPSHIM_WEIGHT=$(((shards + ${#gpus[@]} - 1) / ${#gpus[@]}))"
fi
