"""What a model or a supervised extractor learns to predict."""

from dataclasses import dataclass, replace

import numpy as np

from bctk.arrays import Array, Floats, Ints


@dataclass(frozen=True, eq=False)
class Target:
    """One known value per patient: a position in `classes`, or a score when there are no classes.

    Of two classes the second is the event. `duration` is the time to that event or to censoring.
    """

    name: str
    values: Array
    classes: tuple[str, ...] = ()
    duration: Floats | None = None

    def take(self, patients: Ints) -> "Target":
        """The patients at these positions, in this order."""
        duration = None if self.duration is None else self.duration[patients]
        return replace(self, values=self.values[patients], duration=duration)

    @property
    def counts(self) -> Ints:
        """Patients in each class. An inner fold of a small cohort can lack a class."""
        return np.bincount(self.values, minlength=len(self.classes))

    @classmethod
    def from_labels(cls, labels: Array, name: str = "target", duration: Floats | None = None) -> "Target":
        """Classes in sorted order."""
        classes, values = np.unique(labels, return_inverse=True)
        return cls(name, values, tuple(map(str, classes)), duration)
