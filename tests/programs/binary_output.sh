#!/usr/bin/env bash
printf 'a\0b\r\n\377'
seq 100000
