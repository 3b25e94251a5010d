#!/usr/bin/env bash
seq 200000 > >(sort -r | gzip -n >out.gz)
