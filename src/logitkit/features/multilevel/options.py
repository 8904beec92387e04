"""What random effects cannot be combined with. They are asked for in the formula."""

from dataclasses import dataclass

from logitkit.errors import InputError
from logitkit.messages import option
from logitkit.options import Spec
from logitkit.options.feature_options import FeatureOptions


@dataclass(frozen=True, kw_only=True)
class MultilevelRules(FeatureOptions):
    def refuse_conflicts(self, spec: Spec) -> None:
        sampling = spec.sampling
        if sampling.is_multilevel and sampling.sandwich:
            raise InputError(
                "With random slopes or several groupings, the standard errors are the model's. "
                f"Leave out {option('robust', True)} and {option('cluster')}, and write the "
                "clusters as a grouping: (1 | cluster)."
            )
        is_nested = all(set(sampling.group) <= set(each) for each in sampling.groupings)
        if spec.inference.bootstrap and not is_nested:
            raise InputError(
                f"{option('bootstrap')} draws whole groups, which crossed groupings do not allow. "
                f"Give {option('cv')}; or if the groups are nested, write (1 | outer/inner)."
            )
