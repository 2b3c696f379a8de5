#!/bin/bash
# One training run on several nodes, requeued until it ends. Takes the arguments of `jaxcap train`:
#   sbatch tools/slurm/train.sbatch --config msrvtt/best data.captions=... data.media=...
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=4:00:00
#SBATCH --signal=TERM@180
#SBATCH --requeue
#SBATCH --open-mode=append

export HF_HUB_OFFLINE=1
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" python -m jaxcap.train "$@"
status=$?
if ((status == 143)); then # stopped by the signal before the time limit
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
