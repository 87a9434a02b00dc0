"""The search that Raven's plugins share: keywords, fused with vectors."""

from raven_search.documents import Document, Hit
from raven_search.embedder import EMBEDDER, Embedder, Vectors
from raven_search.index import Index
from raven_search.keywords import rank
from raven_search.passages import best_part, pieces
from raven_search.words import terms

__all__ = [
    "EMBEDDER",
    "Document",
    "Embedder",
    "Hit",
    "Index",
    "Vectors",
    "best_part",
    "pieces",
    "rank",
    "terms",
]
