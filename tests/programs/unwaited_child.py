#!/usr/bin/env python3
import subprocess

subprocess.Popen(["sh", "-c", "sleep 0.2; echo late >file"], start_new_session=True)
print("started")
