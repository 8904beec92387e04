"""How the rows were sampled, as far as a variance depends on it."""

from typing import NamedTuple


class SamplingDesign(NamedTuple):
    """What each row of a block stands for, and which of the block's keys tie rows together."""

    has_clusters: bool = False  # `Block.clusters` has each row's cluster
    has_strata: bool = False  # without clusters, `Block.clusters` has each row's stratum
    has_groups: bool = False  # `Block.groups` has the groups that the likelihood ties together
    has_trials: bool = False  # the rows of one line are the events and non-events of its trials
    has_frequency_weights: bool = False  # a weight counts copies of its row
    has_sampling_weights: bool = False  # a weight is the inverse of a chance of being sampled
