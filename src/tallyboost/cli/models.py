"""The commands that read no table: `plan` prints a fit's memory plan, and `export` converts a saved model."""

import argparse

from tallyboost.cli import flags
from tallyboost.cli.arguments import check_outputs
from tallyboost.estimators.loading import load
from tallyboost.utils import atomic_files

_FORMATS = {".onnx": "onnx", ".json": "xgboost", ".ubj": "xgboost"}


def run_plan(arguments: argparse.Namespace) -> None:
    values = flags.parameters(arguments)
    estimator = flags.estimator_class(values, arguments.task, arguments.gam)(**values)
    print(estimator.plan_memory(arguments.rows, arguments.features, arguments.outputs, arguments.eval_rows))


def run_export(arguments: argparse.Namespace) -> None:
    output = arguments.output
    by_suffix = _FORMATS.get(output.suffix.lower())
    if (form := arguments.format or by_suffix) is None:
        raise ValueError(f"--output {output} must end in {' or '.join(_FORMATS)}, or else give --format")
    if by_suffix not in (None, form):
        raise ValueError(f"--output {output} is a name for {by_suffix}, but --format is {form}")
    if form == "xgboost" and arguments.dtype != "float32":
        raise ValueError(f"--dtype {arguments.dtype} is for ONNX: XGBoost works in float32")
    if form == "onnx" and not arguments.recode:
        raise ValueError("--no-recode is for XGBoost: an ONNX model takes the categories themselves")
    check_outputs(arguments, arguments.model)
    estimator = load(arguments.model)
    if form == "xgboost":
        estimator.to_xgboost(output, recode=arguments.recode)
    else:
        with atomic_files.replacing(output) as temporary:
            temporary.write_bytes(estimator.to_onnx(dtype=arguments.dtype).SerializeToString())
    print(f"wrote {output} for {'ONNX' if form == 'onnx' else 'XGBoost'}")
