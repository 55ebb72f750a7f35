"""The typical size of an output's elements, which neither masks, outliers nor a common offset inflate."""

import torch

_LARGE = 1e3  # No mask is smaller. Below it, a peak among tiny values may be a one among rounded zeros.
_MASK_WIDTH, _MASK_VALUES = 0.9, 4  # A mask may be added to the scores, and to another mask.
_FAR = 16
_PEAKS_SHARE = 0.25
_SPARSEST = 1 / 32


def masks(values: torch.Tensor) -> torch.Tensor:
    """Where `values` is not finite, or is one of a few large values that stand far from all the others."""
    found = ~values.isfinite()
    size, repeated = values.abs().masked_fill(found, 0), True
    rest = size
    for _ in range(_MASK_VALUES):
        if (top := float(rest.max())) < _LARGE:
            break
        band = rest > _MASK_WIDTH * top
        rest, repeated = rest.masked_fill(band, 0), repeated and int(band.sum()) > 1
        if (below := float(rest.max())) < top / _FAR and (below or repeated):
            found |= size > below
    return found


def typical(values: torch.Tensor, masked: torch.Tensor) -> torch.Tensor:
    """For each element, the spread about the median in its row, its column or the whole: the largest."""
    table = values.masked_fill(masked, torch.nan).reshape(-1, values.shape[-1] if values.ndim else 1)
    distance = (table - table.nanmedian()).abs()
    # The sums that give a peak leave their rounding in the near-zeros around it, so peaks count for a little.
    peaks = _PEAKS_SHARE * distance.where(distance < _LARGE, torch.nan).square().nanmean().sqrt()
    # The zeros of a sparse output say nothing of the size of its terms.
    density = ((distance > 0).sum() / (distance >= 0).sum().clamp(min=1)).clamp(min=_SPARSEST)
    whole = torch.maximum(_spread(distance.reshape(1, -1), 1) / density.sqrt(), peaks.nan_to_num(0))
    spreads = torch.maximum(_spread(distance, 1), _spread(distance, 0) if len(table) > 1 else whole)
    return torch.maximum(spreads, whole).expand_as(table).reshape(values.shape)


def _spread(distance: torch.Tensor, dim: int) -> torch.Tensor:
    """A root mean square in which nothing counts for more than a multiple of the median."""
    median = distance.where(distance > 0, torch.nan).nanmedian(dim, keepdim=True).values
    shares = (distance / median).clamp(max=_FAR)
    return (median * shares.square().nanmean(dim, keepdim=True).sqrt()).nan_to_num(0)
