"""The GRU-SVM paper's preprocessing (its section 4.3): standardise, bin by quantile, and encode one-hot."""

import warnings

import numpy as np

from crnsim.base.arrays import Floats, Ints


def fit_bins(values: Floats, bins: int) -> Floats:
    """Fit quantile bins to each column.

    Args:
        values: (rows, columns) of the training part only, NaN where missing.
        bins: the maximum number of bins.

    Returns:
        (columns, bins - 1) inner edges in the column's units, padded with +inf where it has fewer bins.
    """
    from sklearn.preprocessing import KBinsDiscretizer, StandardScaler

    edges = np.full((values.shape[1], bins - 1), np.inf)
    for index, column in enumerate(values.T):
        known = column[~np.isnan(column)].astype(float)
        distinct = np.unique(known)
        if len(distinct) > bins:
            scaler = StandardScaler().fit(known[:, None])
            binner = KBinsDiscretizer(bins, encode="ordinal", quantile_method="averaged_inverted_cdf", subsample=None)
            with warnings.catch_warnings(action="ignore"):  # It warns when ties leave fewer bins.
                standardised_edges = binner.fit(scaler.transform(known[:, None])).bin_edges_[0][:-1]
            # An edge on a much-repeated value moves just above it, so that a mostly constant column keeps two bins.
            cuts = np.unique(
                np.searchsorted(scaler.transform(distinct[:, None])[:, 0], standardised_edges + 1e-12, side="right")
            )
            if len(cuts) == bins:
                cuts = cuts[1:]
            cuts = cuts[(cuts > 0) & (cuts < len(distinct))]
        else:
            cuts = np.arange(1, len(distinct))
        edges[index, : len(cuts)] = (distinct[cuts - 1] + distinct[cuts]) / 2
    return edges


def bin_indices(values: Floats, edges: Floats) -> Ints:
    """Return the bin index of each of (..., columns) `values`, or -1 for NaN. `edges` is from `fit_bins`."""
    indices = np.stack(
        [np.searchsorted(column_edges, values[..., index]) for index, column_edges in enumerate(edges)], axis=-1
    )
    return np.where(np.isnan(values), -1, indices)


def one_hot(indices: Ints, width: int) -> Floats:
    """Encode (...,) indices as (..., width) float32 one-hot vectors. An index of -1 gives all zeros."""
    return (indices[..., None] == np.arange(width)).astype(np.float32)
