"""Makes the retriever that a corpus's options describe."""

from typing import Protocol

from gistline.adapters.retrievers.options import FileCorpus, HttpCorpus
from gistline.policies.retrieval import Retriever


class ManagedRetriever(Retriever, Protocol):
    def start(self) -> None:
        """Begins to get ready in the background. Needs a running loop."""

    async def close(self) -> None: ...


def build_retriever(name: str, options: FileCorpus | HttpCorpus) -> ManagedRetriever:
    # Both load NumPy, which a proxy with no corpus does without.
    from gistline.adapters.retrievers.file_retriever import FileRetriever
    from gistline.adapters.retrievers.http_retriever import HttpRetriever

    return FileRetriever(name, options) if isinstance(options, FileCorpus) else HttpRetriever(name, options)
