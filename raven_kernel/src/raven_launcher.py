"""The `raven` program. It stands outside the kernel so as to catch a Ctrl-C during its import."""


def main() -> None:
    try:
        from raven_kernel import cli

        cli.main()
    except KeyboardInterrupt:
        raise SystemExit(130) from None
