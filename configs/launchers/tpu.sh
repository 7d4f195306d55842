#!/usr/bin/env bash
# Pretraining on every host of a Cloud TPU slice:
#
#     THIS_FILE TPU_NAME ZONE CORPUS RUN [options of motor pretrain]
#
# Each host needs `motor` on its PATH, installed with the `tpu` extra, and CORPUS and RUN at the same path
# on a shared POSIX file system, such as Filestore: a gs:// URL is refused. After a preemption, run the same line
# again to resume.
set -euo pipefail

if [ "$#" -lt 4 ]; then
    echo "usage: $0 TPU_NAME ZONE CORPUS RUN [options of motor pretrain]" >&2
    exit 2
fi
command=$(printf '%q ' motor pretrain "${@:3}" --distributed)
exec gcloud compute tpus tpu-vm ssh "$1" --zone="$2" --worker=all --command="$command"
