"""Real servers that say at /health when they are ready."""

import time

import httpx2


def wait_until_healthy(root, process, log):
    while not is_healthy(root):
        assert process.poll() is None, log.read_text()
        time.sleep(0.2)


def is_healthy(root):
    try:
        return httpx2.get(f"{root}/health", trust_env=False).is_success
    except httpx2.TransportError:
        return False
