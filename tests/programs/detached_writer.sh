#!/usr/bin/env bash
setsid sh -c 'sleep 0.2; echo late >file' &
