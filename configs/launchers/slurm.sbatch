#!/usr/bin/env bash
# Pretraining on a Slurm cluster, through time limits and preemptions:
#
#     sbatch THIS_FILE CORPUS RUN [options of motor pretrain]
#
# Set the sizes below to your cluster's, with one task for each GPU. Submit it from an environment that has
# `motor`. CORPUS and RUN must be on a file system that every node shares. Do not pass --overwrite: a requeued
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

# Five minutes before the limit, and when a preemption's grace time starts, Slurm signals the tasks alone. They save
# a checkpoint and exit with 75, and the job is requeued here. If this shell is signalled too, Slurm is ending the
# job: a cancelled one must stay cancelled, and a preempted one Slurm requeues itself.
ending=false
trap 'ending=true' TERM
# From version 22.05 to early 23.11, srun does not take the cores of a task from the job.
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit=0 motor pretrain "$@" --distributed
status=$?
if [ "$status" -eq 75 ] && [ "$ending" = false ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
