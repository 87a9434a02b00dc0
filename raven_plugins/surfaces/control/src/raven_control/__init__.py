"""The gateway's control plane, health and metrics."""
