#!/usr/bin/env bash
# run: RANK=16 MASTER_PORT=1 EMPTY= LINES_OF=$'a=\nb' SLURM_CONF=/dev/null $RUN
printenv RANK MASTER_PORT EMPTY LINES_OF SLURM_CONF
