"""Let skl2onnx convert the estimators as it does scikit-learn's, whenever it is imported.

skl2onnx looks a converter up by the exact class, so ours must be registered. It is too slow to
import on the chance of being used, so an import hook waits until the user imports it.
"""

import sys
from importlib.util import find_spec
from typing import Any


def register_converters() -> None:
    """Register the estimators now, or else as soon as skl2onnx has been imported."""
    if "skl2onnx" in sys.modules:
        _register()
    elif find_spec("skl2onnx"):
        sys.meta_path.insert(0, _AfterImport())


class _AfterImport:
    """An import hook that registers the estimators just after skl2onnx's own code has run."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """Return the spec that the other finders give for skl2onnx, with its loader wrapped."""
        if name != "skl2onnx":
            return None
        finders = (finder for finder in sys.meta_path if not isinstance(finder, _AfterImport))
        specs = (finder.find_spec(name, path) for finder in finders)
        spec: Any = next(filter(None, specs), None)
        execute = spec.loader.exec_module

        def execute_and_register(module: Any) -> None:
            execute(module)
            _register()

        spec.loader.exec_module = execute_and_register
        return spec


def _register() -> None:
    from skl2onnx import update_registered_converter
    from skl2onnx._parse import _parse_sklearn_classifier
    from skl2onnx.common._registration import get_converter, get_shape_calculator
    from sklearn.linear_model import LogisticRegression

    from logitkit.sklearn import cross_validated, regression

    linear_converter = get_converter("SklearnLinearClassifier")

    def convert(scope: Any, operator: Any, container: Any) -> None:
        """Convert a stand-in of scikit-learn's class, as the converter picks the link by class."""
        estimator = operator.raw_operator
        if estimator._is_multilabel:
            raise NotImplementedError(
                "skl2onnx converts one outcome. Use to_onnx() on the model of each fit in fit_."
            )
        stand_in = LogisticRegression()
        stand_in.classes_ = estimator.classes_
        stand_in.intercept_ = estimator.intercept_
        stand_in.coef_ = estimator._dense_coef
        operator.raw_operator = stand_in
        # Options are kept by the id of a model, so the stand-in needs its own copy.
        options = container.get_options(estimator, {"raw_scores": False, "nocl": False})
        scope.add_options(id(stand_in), options)
        container.add_options(id(stand_in), options)
        linear_converter(scope, operator, container)
        operator.raw_operator = estimator

    for estimator_class in (regression.LogisticRegression, cross_validated.LogisticRegressionCV):
        update_registered_converter(
            estimator_class,
            f"Logitkit{estimator_class.__name__}",
            get_shape_calculator("SklearnLinearClassifier"),
            convert,
            parser=_parse_sklearn_classifier,
            options=linear_converter.get_allowed_options(),
        )
