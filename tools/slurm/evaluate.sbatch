#!/bin/bash
# An evaluation divided among the tasks of an array. Takes the arguments of `jaxcap evaluate`:
#   sbatch tools/slurm/evaluate.sbatch --run runs/a runs/b
# The last task to end prints the scores, and so does `jaxcap evaluate --merge 8` with the same arguments.
#SBATCH --array=0-7
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=1:00:00
#SBATCH --requeue

export HF_HUB_OFFLINE=1
exec python -m jaxcap.evaluate --shard array "$@"
