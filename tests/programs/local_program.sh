#!/usr/bin/env bash
printf 'echo no first line' >tool
chmod 750 tool
ln -s tool link
PATH=.:$PATH link
