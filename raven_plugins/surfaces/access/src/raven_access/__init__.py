"""Who may talk to the gateway, and with what rights."""
