"""The network of `two_tower` and its training. PyTorch is an extra, so it is imported only where it runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from alsolike.dataset.matrix import RowBlock
from alsolike.kernels.dot_products import row_norms
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, row_numbers
from alsolike.models.sgd import reconciled
from alsolike.settings import Settings

RECALL_AT = 20

_MOST_JUDGED = 2000
_ROWS_AT_ONCE = 65_536
_SCORES_AT_ONCE = 20_000_000


class TrainingSetup(NamedTuple):
    """What every training process knows."""

    towers: "Towers"
    rank: int
    seed: int
    users: CsrMatrix
    items: CsrMatrix
    """Bags of features."""
    counts: Array
    """How many users each item has."""


class Trained(NamedTuple):
    users: Array
    items: Array
    recalls: list[float]
    """After each epoch. The vectors are those of the best."""
    device: str


class _Examples(NamedTuple):
    """One process's users, numbered from `first` on."""

    first: int
    liked: CsrMatrix
    """Each user's items to train on, with their weights."""
    evaluated: Array
    held_out: Array
    """Some users, and an item of each that is not in `liked`."""

    @staticmethod
    def of(row_block: RowBlock, most_judged: int, random: np.random.Generator) -> "_Examples":
        pairs, sizes = row_block.rows, np.diff(row_block.rows.offsets)
        evaluated = np.flatnonzero(sizes > 2)[:most_judged]  # users are in the order of their hashes
        entries, kept = pairs.offsets[evaluated] + random.integers(sizes[evaluated]), np.ones(len(pairs.columns), bool)
        kept[entries] = False
        return _Examples(row_block.first, pairs.where(kept), evaluated, pairs.columns[entries])


class Towers(Settings):
    layers: list[Annotated[int, Field(ge=1, le=8192)]] = Field([], max_length=8)
    """The widths of each tower's hidden layers, with ReLU. Without any, a tower is the mean of its features."""
    scoring: Literal["dot", "cosine", "euclidean"] = "dot"
    """How a user's vector and an item's make a score."""
    loss: Literal["softmax", "wmrb"] = "softmax"
    """Softmax over the items of the batch, corrected for their popularity; or WMRB over a sample of all items."""
    negatives: int = Field(200, ge=1, le=100_000)
    """The size of WMRB's sample."""
    temperature: float = Field(0.1, ge=1e-3, le=100)
    """What a cosine is divided by in training."""
    batch: int = Field(512, ge=2, le=100_000)
    """How many (user, item) pairs make a step."""
    epochs: int = Field(10, ge=1, le=10_000)
    """The most passes over the pairs."""
    patience: int = Field(3, ge=1)
    """Training stops after this many epochs without a better validation."""
    learning_rate: float = Field(0.1, gt=0, le=1e6)
    """Adagrad's step size for features. Layers take a tenth of it."""


@dataclass(frozen=True)
class _Tower:
    bags: CsrMatrix
    table: Any
    layers: Any

    @staticmethod
    def of(bags: CsrMatrix, widths: list[int], rank: int, device: str) -> "_Tower":
        from torch import nn

        table, layers = nn.EmbeddingBag(int(bags.columns.max(initial=0)) + 1, rank, mode="sum", sparse=True), []
        nn.init.normal_(table.weight, std=0.3 / np.sqrt(rank))
        for before, after in pairwise([rank, *widths, rank] if widths else []):
            layers += [nn.Linear(before, after), nn.ReLU()]
        return _Tower(bags, table.to(device), nn.Sequential(*layers[:-1]).to(device))

    def __call__(self, rows: Array) -> Any:
        offsets, features, weights = map(self.tensor, self.bags.take(rows))
        return self.layers(self.table(features.long(), offsets[:-1], weights))

    def tensor(self, values: Array) -> Any:
        import torch

        return torch.as_tensor(values, device=self.table.weight.device)

    def of_all(self) -> Any:
        """Zeros for a row without features."""
        import torch

        rows = np.array_split(np.arange(self.bags.height), self.bags.height // _ROWS_AT_ONCE + 1)
        return torch.cat([self(part) for part in rows]) * self.tensor(np.diff(self.bags.offsets) > 0)[:, None]


def train_towers(task: TrainingSetup, row_block: RowBlock) -> Trained:
    """On one range of users' weighted items. Under torchrun, the processes merge their weights after each epoch."""
    import torch
    from torch import distributed

    towers, processes = task.towers, distributed.get_world_size() if distributed.is_initialized() else 1
    process = distributed.get_rank() if processes > 1 else 0
    device = f"cuda:{process % torch.cuda.device_count()}" if torch.cuda.is_available() else "cpu"
    torch.set_num_threads(1)  # sums in another order would make the lists depend on the host's cores
    torch.sparse.check_sparse_tensor_invariants.disable()  # the default, but PyTorch warns unless it is said
    torch.manual_seed(task.seed)
    users, items = (_Tower.of(bags, towers.layers, task.rank, device) for bags in (task.users, task.items))
    tables, layers = [users.table.weight, items.table.weight], [*users.layers.parameters(), *items.layers.parameters()]
    groups = [{"params": tables}, {"params": layers, "lr": towers.learning_rate / 10}]
    optimiser = torch.optim.Adagrad(groups, towers.learning_rate, initial_accumulator_value=1e-6)
    random, best, recalls = np.random.default_rng([task.seed, process]), list[Array](), list[float]()
    examples = _Examples.of(row_block, _MOST_JUDGED // processes, random)
    for _ in range(towers.epochs):
        starts = [table.detach().clone() for table in tables if processes > 1]
        for loss in _losses(task, users, items, examples, random):
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        with torch.no_grad():
            if processes > 1:
                _merge(tables, starts, layers, processes)
            vectors = users.of_all(), items.of_all()
            tally = np.array([_hits(towers, *vectors, examples), len(examples.evaluated)])
        hits, evaluated = _summed(tally) if processes > 1 else tally
        recalls.append(float(hits / max(evaluated, 1)))
        finite = all(side.isfinite().all() for side in vectors)
        if recalls[-1] >= max(recalls) or not finite:
            best = [side.cpu().numpy() for side in vectors]
        if not finite or max(recalls[-towers.patience :]) < max(recalls):
            break
    return Trained(best[0], best[1], recalls, device)


def _summed(values: Array) -> Array:
    """Over all processes, in place."""
    import torch

    torch.distributed.all_reduce(torch.from_numpy(values))
    return values


def _merge(tables: list[Any], starts: list[Any], layers: list[Any], processes: int) -> None:
    """Features are merged as in the other models, since only one process can change a user's. Layers are averaged."""
    for table, start in zip(tables, starts, strict=True):
        change = (table - start).cpu().numpy()
        squares = _summed(row_norms(change) ** 2)
        table.copy_(start + start.new_tensor(reconciled(_summed(change), squares)))
    for weights in layers:
        weights.copy_(weights.new_tensor(_summed(weights.detach().cpu().numpy() / processes)))


def _sides(towers: Towers, users: Any, items: Any) -> tuple[Any, Any, Any]:
    """A score is user · item + the item's bias. Half the squared distance differs from that by the user's constant."""
    if towers.scoring == "cosine":
        users, items = (side / side.norm(dim=1, keepdim=True).clamp(min=1e-6) for side in (users, items))
        users = users / towers.temperature
    return users, items, items.square().sum(dim=1) * (-0.5 if towers.scoring == "euclidean" else 0)


def _losses(
    task: TrainingSetup, users: _Tower, items: _Tower, examples: _Examples, random: np.random.Generator
) -> Iterator[Any]:
    """That of each batch of one epoch."""
    towers, liked, active = task.towers, examples.liked, np.flatnonzero(task.counts)
    user, order = examples.first + row_numbers(liked.offsets), random.permutation(len(liked.columns))
    for first in range(0, len(order), towers.batch):
        pairs = order[first : first + towers.batch]
        item, in_batch = liked.columns[pairs], towers.loss == "softmax"
        others = item if in_batch else random.choice(active, towers.negatives)
        left, right, biases = _sides(towers, users(user[pairs]), items(item if in_batch else np.r_[item, others]))
        scores = left @ right[-len(others) :].T + biases[-len(others) :]
        same = items.tensor(item)[:, None] == items.tensor(others)
        if in_batch:
            losses = softmax_losses(scores - scores.new_tensor(np.log(task.counts[item])), same)
        else:
            own = (left * right[: len(item)]).sum(dim=1) + biases[: len(item)]
            losses = wmrb_losses(own, scores, same, len(active))
        yield (losses * items.tensor(liked.values[pairs])).mean()


def softmax_losses(scores: Any, same: Any) -> Any:
    """scores[pairs, pairs] has each pair's own item on its diagonal. Where `same` marks it again, it is no rival."""
    return scores.masked_fill(same.fill_diagonal_(False), -1e9).logsumexp(dim=1) - scores.diagonal()


def wmrb_losses(own: Any, scores: Any, same: Any, items: int) -> Any:
    """ln(1 + N / |Z| × Σ max(0, 1 − own + score)), from own[pairs] and scores[pairs, Z] of a sample of N items."""
    margins = (1 - own[:, None] + scores).relu().masked_fill(same, 0)
    return (items / scores.shape[1] * margins.sum(dim=1)).log1p()


def _hits(towers: Towers, users: Any, items: Any, examples: _Examples) -> int:
    """How many held-out items are among the best RECALL_AT of those that have a vector and their user has not had."""
    users, items, biases = _sides(towers, users[examples.first + examples.evaluated], items)
    biases, hits, evaluated = biases.masked_fill(~items.any(dim=1), -np.inf), 0, len(examples.evaluated)
    for rows in np.array_split(np.arange(evaluated), evaluated * len(items) // _SCORES_AT_ONCE + 1):
        scores, had = users[rows] @ items.T + biases, examples.liked.take(examples.evaluated[rows])
        scores[row_numbers(had.offsets), had.columns] = -np.inf
        own = scores[np.arange(len(rows)), examples.held_out[rows]]
        hits += int((((scores >= own[:, None]).sum(dim=1) <= RECALL_AT) & own.isfinite()).sum())
    return hits
