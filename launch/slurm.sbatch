#!/usr/bin/env bash
# Pretraining on a Slurm cluster, through time limits and preemptions:
#
#     sbatch launch/slurm.sbatch CORPUS RUN --set train.packs_per_step=32
#
# Submit it from an environment that has `motor`. CORPUS and RUN must be on a file system that every node
# shares, and train.packs_per_step a multiple of the number of GPUs. Do not pass --overwrite: a requeued
# job would start anew.
#
#SBATCH --job-name=motor
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=TERM@300
set -uo pipefail

# Slurm signals the tasks five minutes before the limit, and at a preemption. They save a checkpoint and
# exit with 75. This shell must outlive that signal to requeue the job.
trap : TERM
srun motor pretrain "$@" --distributed
status=$?
if [ "$status" -eq 75 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
