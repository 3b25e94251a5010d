#!/usr/bin/env bash
# run: $RUN '' 'two words' '*' '$HOME' --time {} $'a\nb' $'\xff'
printf '[%s]\n' "$@"
