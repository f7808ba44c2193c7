"""Loss functions, as weighted sums over a batch."""

import contextlib
import copy
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from spark_dist.algorithms.neural.options import LossFunction, Options
from spark_dist.collective import Group
from spark_dist.errors import SettingError


def _cross_entropy(outputs: Tensor, labels: Tensor) -> Tensor:
    if outputs.ndim == 1:
        return functional.binary_cross_entropy_with_logits(outputs, labels, reduction="none")
    return functional.cross_entropy(outputs, labels, reduction="none")


CLASSIFICATION = {"cross_entropy": _cross_entropy}
REGRESSION = {
    "mse": lambda outputs, labels: functional.mse_loss(outputs, labels, reduction="none"),
    "mae": lambda outputs, labels: functional.l1_loss(outputs, labels, reduction="none"),
    "huber": lambda outputs, labels: functional.huber_loss(outputs, labels, reduction="none"),
}


class BatchLoss(NamedTuple):
    """One rank's part of a batch's loss.

    The ranks' gradients of `summed` add up to the gradient of the batch's summed loss. `tally` is
    a weighted sum of losses and the sum of their weights: added over any ranks and batches, its
    ratio is the mean loss of their rows.
    """

    summed: Tensor
    tally: Tensor


class Loss:
    """The loss of batches that the ranks share. All ranks call it for every batch.

    A user's function gives each row's loss, or one number for the batch. That number need not be a
    plain mean of the rows: with class weights, it is divided by the sum of theirs. So the function
    is given all ranks' outputs, unless it is known to treat each row alone.
    """

    def __init__(self, options: Options, group: Group, device: torch.device) -> None:
        loss = options.loss
        self._needs_all_rows = group.size > 1 and not _is_row_by_row(loss)
        self._may_weigh_classes = options.classifies and not _is_row_by_row(loss)
        if isinstance(loss, str):
            loss = (CLASSIFICATION if options.classifies else REGRESSION)[loss]
        elif isinstance(loss, nn.Module):  # it may hold the classes' weights
            loss = copy.deepcopy(loss).to(device, torch.float32)
        self._function, self._weighted, self._group = loss, options.weighted, group

    def __call__(self, outputs: Tensor | None, targets: Tensor) -> BatchLoss:
        """`targets` are the rows' labels and weights. A rank with no rows has no `outputs`."""
        copies = 1
        if self._needs_all_rows:
            (outputs, targets), copies = self._of_all_ranks(outputs, targets), self._group.size
        if outputs is None:
            return BatchLoss(targets.new_zeros(()), targets.new_zeros(2))
        labels, weights = targets.unbind(dim=1)
        watch = _ClassWeightWatch()
        with watch if self._may_weigh_classes else contextlib.nullcontext():
            found = self._function(outputs, labels.long() if outputs.ndim == 2 else labels)
        summed = self._summed(found, weights)
        if found.ndim:  # every rank learns this from the same batch
            self._needs_all_rows = self._may_weigh_classes = False
        if found.ndim or watch.divisor is None:
            tally = torch.stack([summed.detach(), weights.sum()])
        else:  # the mean of rows that have no weight is NaN
            total = torch.where(watch.divisor > 0, found.detach() * watch.divisor, 0)
            tally = torch.stack([total, watch.divisor])
        return BatchLoss(summed, tally / copies if copies > 1 else tally)

    def _summed(self, found: Tensor, weights: Tensor) -> Tensor:
        if found.shape == weights.shape:
            return (found * weights).sum()
        if found.ndim:
            raise SettingError(
                f"loss must give one number for each of {len(weights)} rows, or their mean, "
                f"not shape {tuple(found.shape)}"
            )
        if self._weighted:
            raise SettingError(
                "with weightCol, loss must give each row's loss: use reduction='none'"
            )
        is_sum = getattr(self._function, "reduction", None) == "sum"
        return found if is_sum else found * len(weights)

    def _of_all_ranks(self, outputs: Tensor | None, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The whole batch's outputs and targets. Only this rank's outputs have a gradient."""
        own = targets if outputs is None else torch.column_stack([targets, outputs])
        parts = self._group.all_to_all([own] * self._group.size)  # all_gather needs equal shapes
        parts[self._group.rank] = own
        whole = torch.cat([part for part in parts if len(part)])
        return whole[:, 2:].squeeze(dim=1).contiguous(), whole[:, :2].detach()


def _is_row_by_row(loss: str | LossFunction) -> bool:
    """Whether it is known to be each row's own loss, or their sum or plain mean."""
    if isinstance(loss, str):
        return True
    if type(loss).__module__ != nn.MSELoss.__module__:
        return False
    weighs = getattr(loss, "weight", None) is not None or getattr(loss, "ignore_index", -1) >= 0
    return not weighs or getattr(loss, "reduction", None) != "mean"


class _ClassWeightWatch(TorchFunctionMode):
    """Notes the `divisor` of torch's class-weighted mean, wherever in a function that is taken."""

    divisor: Tensor | None = None

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[Tensor] = (),
        kwargs: Mapping[str, Tensor] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        if func in (functional.cross_entropy, functional.nll_loss):
            scores, labels = args
            if kwargs["reduction"] == "mean" and not labels.is_floating_point():
                weight, ignored = kwargs["weight"], int(kwargs["ignore_index"])
                ones = torch.ones_like(scores)  # as if every row's loss were 1
                self.divisor = functional.nll_loss(
                    -ones, labels, weight, ignore_index=ignored, reduction="sum"
                )
        return func(*args, **kwargs)
