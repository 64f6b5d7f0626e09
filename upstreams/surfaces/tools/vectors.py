"""Ranking by vectors. Imported on first use, since NumPy costs a web worker 15 MiB."""

import heapq
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

RANK_FUSION_K = 60


def scores(matrix: Any, query: Any, metric: str) -> Any:
    """Higher is nearer."""
    if metric == "euclidean":
        return 1 / (1 + np.linalg.norm(matrix - query, axis=1))
    products = np.einsum("ij,j->i", matrix, query)
    if metric == "dot_product":
        return products
    return products / (np.sqrt(np.einsum("ij,ij->i", matrix, matrix)) * np.linalg.norm(query))


def nearest(
    batches: Iterable[list[tuple[str, bytes]]], vector: Sequence[float], metric: str, count: int
) -> dict[str, float]:
    """The best keys with their scores, best first. Ties go by key."""
    best: list[tuple[float, str]] = []
    with np.errstate(all="ignore"):  # a zero vector has no direction and scores 0
        query = np.array(vector, dtype="<f4")
        for batch in batches:
            packed = b"".join(row[1] for row in batch)
            matrix = np.frombuffer(packed, dtype="<f4").reshape(len(batch), -1)
            costs = -np.nan_to_num(scores(matrix, query, metric))
            bar = np.sort(costs)[:count][-1]
            contenders = [(float(costs[n]), batch[n][0]) for n in np.flatnonzero(costs <= bar)]
            best = heapq.nsmallest(count, best + contenders)
    return {key: -cost for cost, key in best}


def fuse_rankings(*rankings: list[str]) -> dict[str, float]:
    """Reciprocal rank fusion: it needs no common scale for meaning and words."""
    scores: dict[str, float] = {}
    for ranking in rankings:
        for rank, key in enumerate(ranking, 1):
            scores[key] = scores.get(key, 0) + 1 / (RANK_FUSION_K + rank)
    return dict(sorted(scores.items(), key=lambda item: (-item[1], item[0])))
