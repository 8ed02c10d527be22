"""What a user's callback sees."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Round:
    """What each of `pb.fit`'s `callbacks` is given after a round."""

    #: From 1. A continued model goes on from its earlier rounds.
    round: int
    #: The mean loss on the training rows.
    loss: float
    #: The same on the rows held out, if there are any. After a trial, the trial's at this point.
    validation_loss: float | None
    #: That of `metric=`, on the rows held out or else on the training rows. Without one, None.
    metric: float | None
    #: Whether this is a round of the trial that chooses the tree count, and not yet of the model.
    is_trial: bool
    #: The level being fitted, for a quantile loss.
    quantile: float | None
