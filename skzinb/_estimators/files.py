"""Save and load estimators as a zip of arrays and text, without pickle."""

import json
import os
from pathlib import Path
from typing import Any
from uuid import uuid4
from zipfile import BadZipFile

import numpy as np
from sklearn.pipeline import Pipeline

from skzinb._estimators.glm import CountGLMRegressor, GLMRegressor
from skzinb._estimators.transformer import SplineFeatures
from skzinb._estimators.two_part import HurdleRegressor, ZeroInflatedRegressor, ZINBMarginalRegressor
from skzinb._estimators.varying import VaryingCoefficientRegressor
from skzinb._storage.state import FORMAT_VERSION, check_version

_REGRESSORS = CountGLMRegressor, GLMRegressor, HurdleRegressor, ZeroInflatedRegressor, ZINBMarginalRegressor
_CLASSES: dict[str, Any] = {kind.__name__: kind for kind in (*_REGRESSORS, VaryingCoefficientRegressor, SplineFeatures)}
_DAMAGED = "{} is damaged, or was not written by skzinb.save ({}). Open a pickle with pickle.load."


def _describe(model: Any) -> Any:
    if model is None or isinstance(model, str):
        return model
    if type(model) is Pipeline:
        return {"class": "Pipeline", "steps": [[name, _describe(step)] for name, step in model.steps]}
    if type(model) not in _CLASSES.values():
        cure = "Save its best_estimator_" if hasattr(model, "best_estimator_") else "Save skzinb's steps alone"
        raise ValueError(
            f"save stores skzinb's estimators and Pipelines of them, not a {type(model).__name__}. {cure}, or store "
            "the whole with pickle or skops."
        )
    return {"class": type(model).__name__, "state": model.__getstate__()}


def _build(description: Any) -> Any:
    if not isinstance(description, dict):
        return description
    if description["class"] == "Pipeline":
        return Pipeline([(name, _build(step)) for name, step in description["steps"]])
    model = _CLASSES[description["class"]]()
    model.__setstate__(description["state"])
    return model


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model to a file that every later version can load.

    The file is replaced in one step, so a failure leaves an earlier one as it was.

    Parameters
    ----------
    model : estimator, SplineFeatures, or a Pipeline of them
        It need not be fitted. Of a search, save ``best_estimator_``.
    path : str or path
        The file, by convention ending in ``.skzinb``.
    """
    arrays: dict[str, Any] = {}

    def set_aside(value: Any) -> dict[str, str]:
        if not isinstance(value, np.ndarray):
            raise ValueError(
                f"save cannot store {value!r}, a {type(value).__name__} among the model's options or levels. Use text "
                "or numbers for it, or store the model with pickle."
            )
        arrays[name := f"array_{len(arrays)}"] = value
        return {"array": name}

    text = json.dumps({"format_version": FORMAT_VERSION, "model": _describe(model)}, default=set_aside)
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            np.savez(file, skzinb=np.frombuffer(text.encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that ``save`` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path
        The file.

    Returns
    -------
    estimator, SplineFeatures or Pipeline

    Raises
    ------
    ValueError
        If the file is damaged, is no saved model, or is from a newer version.
    """
    with Path(path).open("rb") as file:
        try:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            text = arrays["skzinb"].tobytes()
            stored = json.loads(text, object_hook=lambda item: arrays[item["array"]] if "array" in item else item)
        except (BadZipFile, EOFError, KeyError, OSError, RuntimeError, ValueError) as error:
            raise ValueError(_DAMAGED.format(path, error)) from error
    try:
        check_version(stored["format_version"])
        return _build(stored["model"])
    except (KeyError, TypeError) as error:
        raise ValueError(_DAMAGED.format(path, error)) from error
