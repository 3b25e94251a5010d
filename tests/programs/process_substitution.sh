#!/usr/bin/env bash
# race
seq 5000 > >(sort -r | gzip -n >out.gz)
