"""What an index needs from whatever turns text into vectors."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol, TypeAlias

from raven_kernel import Service

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Vectors: TypeAlias = "NDArray[np.float32]"


class Embedder(Protocol):
    """It may also have a `baseline`: the usual cosine of unrelated texts, if that is not 0."""

    @property
    def name(self) -> str:
        """Changes whenever the vectors would."""

    async def embed(self, texts: Sequence[str], *, query: bool = False) -> Vectors:
        """One row of unit length for each text, or of zeros for one that it cannot read."""


EMBEDDER = Service[Embedder]("embedder")
