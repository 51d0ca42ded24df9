"""A Core ML classifier's outputs and labels, as its package states them."""

from pathlib import Path

from exportproof.errors import ExportproofError
from exportproof.formats.coreml.package import Package
from exportproof.records.artifacts import Classifier


def classifier_of(package: Package, path: Path) -> Classifier | None:
    """A classifier's outputs and labels, or None for any other model."""
    top = package.description.predictedFeatureName
    scores = package.description.predictedProbabilitiesName
    ops = package.block.operations
    op = next((op for op in ops if op.type == "classify"), None)
    network = package.spec.neuralNetworkClassifier
    if op is not None:
        (classes,) = op.inputs["classes"].arguments
        makers = (o for o in ops if classes.name in (v.name for v in o.outputs))
        listed = classes.value if classes.HasField("value") else next(makers).attributes["val"]
        items = [item.immediateValue.tensor for item in listed.immediateValue.list.values]
        labels = [
            label for item in items for label in (*item.strings.values, *item.longInts.values)
        ]
        top, scores = (value.name for value in op.outputs)
    elif top and scores:
        labels = [*network.stringClassLabels.vector, *network.int64ClassLabels.vector]
    else:
        return None
    if not labels or not {top, scores} <= {feature.name for feature in package.description.output}:
        raise ExportproofError(
            f"{path.name} is a classifier whose labels or outputs cannot be found. Convert it "
            "again as one ML Program, with ct.ClassifierConfig."
        )
    return Classifier(top, scores, tuple(labels))
