"""Measuring and shortening text."""

BYTES_PER_TOKEN = 3


def well_formed(text: str) -> str:
    """Join surrogate pairs and replace lone halves, which no file or endpoint accepts."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def estimate_tokens(text: str) -> int:
    """About right for Chinese and for code, and a little high for English prose."""
    return -(-len(text.encode(errors="replace")) // BYTES_PER_TOKEN)


def shorten(text: str, keep: int) -> str:
    """Keep that many characters, from the start and the end, and say how many are missing."""
    if len(text) <= keep:
        return text
    tail = keep // 2
    gap = f"\n[... {len(text) - keep} characters left out ...]\n"
    return text[: keep - tail] + gap + text[len(text) - tail :]
