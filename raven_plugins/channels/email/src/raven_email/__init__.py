"""A channel for e-mail, by IMAP and SMTP."""
